// Exact values under the pointer, and one zoom for all charts of time.

const tip = document.getElementById("tip");
const reset = document.getElementById("reset");
const absolute = document.getElementById("absolute");

const TIMES = [[1, "ns"], [1e3, "µs"], [1e6, "ms"], [1e9, "s"], [6e10, "min"], [3.6e12, "h"]];
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map((name, power) => [1024 ** power, name]);

const digits = (value, decimals = 3) => value.toLocaleString("en-US", { maximumFractionDigits: decimals });
const multiple = (units, value) => units.findLast(([size]) => size <= value) ?? units[0];

function exact(value, unit) {
  const units = { ns: TIMES, bytes: SIZES, bytes_per_second: SIZES }[unit];
  if (!units) return digits(value) + (unit === "percent" ? "%" : "");
  const [size, name] = multiple(units, value);
  const rate = unit === "bytes_per_second" ? "/s" : "";
  const whole = `${digits(value)} ${units[0][1]}${rate}`;
  return size === 1 ? whole : `${digits(value / size, 2)} ${name}${rate} (${whole})`;
}

function svg(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

function showTip(event, text) {
  tip.hidden = !text;
  tip.textContent = text;
  const above = event.clientY + 18 + tip.offsetHeight > innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${above ? event.clientY - tip.offsetHeight - 10 : event.clientY + 18}px`;
}

class Chart {
  constructor(plot) {
    this.plot = plot;
    this.home = this.view = [+plot.dataset.from, +plot.dataset.to];
    this.probe = plot.dataset.probe && JSON.parse(plot.dataset.probe);
    this.timed = plot.parentNode.classList.contains("timed");
    this.startMs = +plot.closest("[data-start]")?.dataset.start;
    this.marks = plot.querySelector(".marks");
    this.canvas = this.marks.getAttribute("viewBox").split(" ").slice(2);
    this.bands = [...plot.querySelectorAll(".bands text")].map((label) => {
      return [label, this.valueAt(parseFloat(label.getAttribute("x")) / 100)];
    });
    this.pointed = plot.appendChild(svg("rect", { class: "pointed", width: 0, height: 0 }));
    // The browser's own tip is slow to appear, and would appear beside ours.
    for (const title of plot.querySelectorAll("title")) {
      title.parentNode.dataset.tip = title.textContent;
      title.remove();
    }
    plot.addEventListener("pointerdown", (event) => this.press(event));
    plot.addEventListener("pointermove", (event) => this.move(event));
    plot.addEventListener("pointerup", (event) => this.release(event));
    plot.addEventListener("pointercancel", () => this.leave());
    plot.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.leave());
    plot.addEventListener("dblclick", () => this.timed && zoom(null));
  }

  valueAt(share) {
    return this.view[0] + share * (this.view[1] - this.view[0]);
  }

  shareOf(value) {
    return (value - this.view[0]) / (this.view[1] - this.view[0]);
  }

  // Where the pointer is, as shares of the plot's width and height.
  locate(event) {
    const box = this.plot.getBoundingClientRect();
    const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    return shares.map((share) => Math.min(Math.max(share, 0), 1 - 1e-9));
  }

  highlight(from, to, top = 0, height = 1) {
    const [x, right] = [Math.max(0, Math.min(from, to)), Math.min(1, Math.max(from, to))];
    for (const [name, share] of Object.entries({ x, width: right - x, y: top, height })) {
      this.pointed.setAttribute(name, `${100 * share}%`);
    }
  }

  get isAbsolute() {
    return absolute.checked && !isNaN(this.startMs);
  }

  // A moment, with just the digits that tell steps of `step` apart.
  moment(ns, step) {
    if (!this.isAbsolute) {
      const [size, name] = multiple(TIMES.filter(([size]) => size <= 1e9 || step % size === 0), this.view[1] / 1.2);
      return ns ? `${digits(ns / size, 9)} ${name}` : "0";
    }
    const micros = Math.round(this.startMs * 1e3 + ns / 1e3);
    const decimals = Math.min(6, Math.max(0, Math.ceil(9 - Math.log10(step))));
    const fraction = decimals ? "." + String(micros % 1e6).padStart(6, "0").slice(0, decimals) : "";
    return new Date(micros / 1e3).toISOString().slice(11, 19) + fraction;
  }

  // The words for the cell under the pointer, which it also highlights.
  describe([across, down]) {
    const { start, width, columns, rows, readings } = this.probe;
    const height = rows.length || 1;
    const count = readings[0].values.length / height;
    const [pointed, row] = [Math.floor((this.valueAt(across) - start) / width), Math.floor(down * height)];
    if (pointed < 0 || pointed >= count) return "";
    // A counter has no reading in most bins, so the nearest one with a value stands in.
    const known = [...Array(count).keys()].filter((column) => readings.some(({ values }) => values[row * count + column] !== null));
    const column = known.sort((a, b) => Math.abs(a - pointed) - Math.abs(b - pointed))[0] ?? pointed;
    const [from, cell] = [start + column * width, row * count + column];
    this.highlight(this.shareOf(from), this.shareOf(from + width), row / height, 1 / height);
    const when = this.timed ? `${this.moment(from, width)} to ${this.moment(from + width, width)}` : columns[column];
    const lines = readings.map(({ names, named, unit, values }) => {
      if (named.length && !values[cell]) return "in no traced call";
      return values[cell] === null ? "" : `${names[named[cell] ?? 0]}: ${exact(values[cell], unit)}`;
    });
    return [rows[row], when, ...lines].filter(Boolean).join("\n");
  }

  press(event) {
    this.move(event);
    if (!this.timed || event.button) return;
    this.pressed = this.locate(event)[0];
    this.plot.setPointerCapture(event.pointerId);
  }

  move(event) {
    const place = this.locate(event);
    showTip(event, this.probe ? this.describe(place) : event.target.dataset.tip);
    if (this.pressed !== undefined) this.highlight(this.pressed, place[0]);
  }

  release(event) {
    const ends = [this.pressed, this.locate(event)[0]];
    this.pressed = undefined;
    if (!(Math.abs(ends[0] - ends[1]) * this.plot.clientWidth > 6)) return;
    const [from, to] = ends.sort((a, b) => a - b).map((share) => this.valueAt(share));
    this.leave();
    zoom([from, Math.max(to, from + this.probe.width)]);
  }

  leave() {
    this.pressed = undefined;
    this.highlight(0, 0, 0, 0);
    tip.hidden = true;
  }

  show(view) {
    this.view = view ?? this.home;
    const [width, height] = this.canvas;
    const [from, to] = this.view.map((ns) => (width * (ns - this.home[0])) / (this.home[1] - this.home[0]));
    this.marks.setAttribute("viewBox", `${from} 0 ${to - from} ${height}`);
    for (const [label, ns] of this.bands) {
      const share = this.shareOf(ns);
      label.setAttribute("x", `${100 * share}%`);
      label.style.display = share < 0 || share > 1 ? "none" : "";
    }
    this.plot.querySelector(".ticks").replaceChildren(...this.ticks());
    const day = () => new Date(this.startMs + this.view[0] / 1e6).toISOString().slice(0, 10);
    this.plot.querySelector(".title.x").textContent = this.isAbsolute ? `time on ${day()}, UTC` : "time since the job's start";
  }

  *ticks() {
    const [from, to] = this.view;
    const pixels = this.plot.clientWidth || 1;
    const fits = (step) => {
      const label = this.moment(Math.floor(to / step) * step + step, step);
      return (step / (to - from)) * pixels >= Math.max(70, 7 * label.length + 24);
    };
    const decimal = (size, count) => Array.from({ length: count }, (_, index) => size * [1, 2, 5][index % 3] * 10 ** Math.floor(index / 3));
    const steps = [...decimal(1, 32), 3e10, ...[1, 2, 5, 10, 30].map((minutes) => minutes * 6e10), ...decimal(3.6e12, 21)];
    const step = steps.find((step) => fits(step) && !(this.isAbsolute && step < 1e3)) ?? steps.at(-1);
    const phase = this.isAbsolute ? (Math.round(this.startMs * 1e3) % (step / 1e3)) * 1e3 : 0;
    const bottom = +this.plot.getAttribute("height");
    for (let ns = Math.ceil((from + phase) / step) * step - phase; ns <= to; ns += step) {
      const [share, label] = [this.shareOf(ns), this.moment(ns, step)];
      if ((1 - share) * pixels + 28 < 3.5 * label.length) break;
      const x = `${100 * share}%`;
      yield svg("line", { class: "axis", x1: x, x2: x, y1: bottom, y2: bottom + 4 });
      yield Object.assign(svg("text", { x, y: "100%", dy: 17 }), { textContent: label });
    }
  }
}

const charts = [...document.querySelectorAll(".dft-chart")].map((plot) => new Chart(plot));
const timed = charts.filter((chart) => chart.timed);
let zoomed = null;

function zoom(view) {
  zoomed = view;
  timed.forEach((chart) => chart.show(view));
  reset.hidden = !view;
  document.getElementById("hint").hidden = !!view;
}

reset.addEventListener("click", () => zoom(null));
absolute.addEventListener("change", () => zoom(zoomed));
addEventListener("keydown", (event) => event.key === "Escape" && zoom(null));
addEventListener("scroll", () => charts.forEach((chart) => chart.leave()));
new ResizeObserver(() => zoom(zoomed)).observe(document.querySelector("main"));
absolute.parentNode.hidden = timed.every((chart) => isNaN(chart.startMs));
document.querySelector(".controls").hidden = !timed.length;
document.body.classList.add("scripted");
