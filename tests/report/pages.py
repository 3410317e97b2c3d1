"""Small jobs for pages, and checks that any page must pass."""

import html
import re

from support import Log

# Lists the charts without marks, and the labels that overlap or leave their card. Labels within a spot are clipped.
FAULTS = """() => {
  const faults = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const chart of document.querySelectorAll(".dft-chart")) {
    if (!chart.querySelector(".marks path:not(.edge)")) faults.push(`${chart.ariaLabel}: empty`);
    const card = chart.closest(".card").getBoundingClientRect();
    const texts = [...chart.querySelectorAll("text")].filter((text) => !text.closest(".spot"));
    const labels = texts.map((text) => [text.textContent, text.getBoundingClientRect()]).filter(([, box]) => box.width);
    for (const [index, [text, a]] of labels.entries()) {
      if (a.left < card.left || a.right > card.right) faults.push(`${chart.ariaLabel}: ${text} is cut off`);
      for (const [other, b] of labels.slice(0, index)) {
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
        if (across > 0 && down > 2) faults.push(`${chart.ariaLabel}: ${text} overlaps ${other}`);
      }
    }
  }
  return faults;
}"""


def assert_reads_well(page, scripted=True):
    assert not re.search(r"\b(NaN|inf|undefined|Infinity)\b", page.inner_html("main"))
    for width in (1200, 700, 360):
        page.set_viewport_size({"width": width, "height": 900})
        if scripted:
            page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert page.evaluate(FAULTS) == [], width


def card(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True)).first


def queries(path):
    return [html.unescape(query) for query in re.findall("</summary><code>(.*?)</code>", path.read_text(), re.S)]


def two_ranks(folder):
    """One second. Rank 0 reads ten blocks of 1,000 bytes, each in 30 ms, and rank 1 writes 5,000 in 100 ms."""
    reader, writer = Log(10, rank=0), Log(11, rank=1)
    reader.io("open", "/data/in", 0, 3, ret=3)
    for block in range(10):
        reader.io("read", "/data/in", 100_000 * block + 10_000, 30_000, ret=1000)
    writer.event("solve", "app", 0, 800_000)
    writer.io("write", "/data/out", 450_000, 100_000, ret=5000)
    for log in (reader, writer):
        log.save(folder, end=1_000_000)
    return folder
