// Tables sort by a click on a heading, filter by text, and give each number in full under the pointer.

const FILTERED_ROWS = 10;
const collator = new Intl.Collator("en", { numeric: true });

// Unknown values go last, whichever way the rest goes.
function compare(a, b, numeric, sign) {
  if (!numeric) return sign * collator.compare(a.textContent, b.textContent);
  const [x, y] = [a.dataset.value, b.dataset.value];
  return x === undefined || y === undefined ? (x === undefined) - (y === undefined) : sign * (x - y);
}

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];

  for (const [column, heading] of headings.entries()) {
    const numeric = heading.classList.contains("n");
    const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
    heading.replaceChildren(button);
    heading.addEventListener("click", () => {
      // The third click brings back the first order, which for a tree is the only one that reads.
      const orders = numeric ? ["descending", "ascending", null] : ["ascending", "descending", null];
      const order = orders[(orders.indexOf(heading.ariaSort) + 1) % orders.length];
      headings.forEach((other) => (other.ariaSort = other === heading ? order : null));
      const sign = order === "ascending" ? 1 : -1;
      body.append(...(order ? [...rows].sort((a, b) => compare(a.cells[column], b.cells[column], numeric, sign)) : rows));
    });
    for (const cell of rows.map((row) => row.cells[column]).filter((cell) => cell.dataset.value)) {
      cell.title = `${cell.dataset.value} ${heading.dataset.unit}`.trim();
    }
  }

  if (rows.length > FILTERED_ROWS) {
    const filter = Object.assign(document.createElement("input"), { type: "search", className: "filter" });
    filter.placeholder = filter.ariaLabel = `Filter ${rows.length} rows`;
    filter.addEventListener("input", () => {
      const wanted = filter.value.toLowerCase();
      for (const row of rows) row.hidden = ![...row.cells].some((cell) => `${cell.textContent} ${cell.title}`.toLowerCase().includes(wanted));
    });
    table.parentNode.before(filter);
  }
}
