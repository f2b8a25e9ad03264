"use strict";
// A heading sorts up, then down, then back. Empty cells stay last. A nested row moves and hides with its parent.
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(first, second, sign) {
  const [a, b] = [first.dataset.v, second.dataset.v];
  if (a !== undefined && b !== undefined) return sign * (a - b);
  if (a !== undefined || b !== undefined) return a === undefined ? 1 : -1;
  if (!first.textContent || !second.textContent) return !first.textContent - !second.textContent;
  return sign * collator.compare(first.textContent, second.textContent);
}

function asTree(rows) {
  const path = [{ level: -1, children: [], isOpen: true }];
  for (const row of rows) {
    const node = { row, level: Number(row.dataset.level ?? 0), children: [], isOpen: !("folded" in row.dataset) };
    while (path.at(-1).level >= node.level) path.pop();
    path.at(-1).children.push(node);
    path.push(node);
  }
  return path[0];
}

// "batch=32" looks in one column. A bare number is the whole of a number that names the row, and never a time.
function matcher(word, names, keys) {
  const [name, value] = word.split(/=(.*)/);
  const column = value ? names.indexOf(name) : -1;
  const whole = (text, wanted) => text.split(/[^\w.]+|\.(?!\d)|(?<!\d)\./).includes(wanted);
  if (column >= 0) return (cells) => (/^[\d.]+$/.test(value) ? whole(cells[column], value) : cells[column].includes(value));
  if (/^\d+$/.test(word) && keys) return (cells) => cells.slice(0, keys).some((cell) => whole(cell, word));
  return (cells) => cells.some((cell) => cell.includes(word));
}

function enliven(table) {
  const rows = [...table.tBodies[0].rows];
  const headings = [...table.tHead.rows[0].cells];
  const names = headings.map((each) => each.textContent.toLowerCase());
  const root = asTree(rows);
  const count = Object.assign(document.createElement("output"), { className: "aside" });
  let [order, tests] = [null, []];

  function draw() {
    let found = 0;
    function visit(node, isReached, path) {
      const cells = [...node.row.cells].map((cell) => cell.textContent.toLowerCase());
      cells[0] = `${cells[0]} ${path}${cells[0].trim()}`;
      const isMatch = tests.every((test) => test(cells));
      const below = "folded" in node.row.dataset ? path : `${path}${node.row.cells[0].textContent.trim().toLowerCase()}.`;
      const inner = sorted(node).flatMap((child) => visit(child, isReached && node.isOpen, below));
      node.row.hidden = tests.length ? !isMatch && inner.every((row) => row.hidden) : !isReached;
      found += isMatch;
      return [node.row, ...inner];
    }
    const sorted = (node) => (order ? [...node.children].sort((a, b) => order(a.row, b.row)) : node.children);
    table.tBodies[0].append(...sorted(root).flatMap((node) => visit(node, true, "")));
    count.textContent = tests.length ? `${found} of ${rows.length} rows` : `${rows.length} rows`;
  }

  function asButton(cell, onClick) {
    const button = document.createElement("button");
    button.append(...cell.childNodes);
    cell.append(button);
    button.addEventListener("click", () => {
      onClick(button);
      draw();
      button.focus();
    });
    return button;
  }

  headings.forEach((heading, column) => {
    if (!heading.textContent) return;
    asButton(heading, () => {
      const way = { ascending: "descending", descending: null, null: "ascending" }[heading.getAttribute("aria-sort")];
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      if (way) heading.setAttribute("aria-sort", way);
      order = way && ((a, b) => compare(a.cells[column], b.cells[column], way === "ascending" ? 1 : -1));
    });
  });
  (function addToggles(node) {
    node.children.forEach(addToggles);
    if (node.isOpen) return;
    const toggle = (button) => button.setAttribute("aria-expanded", (node.isOpen = !node.isOpen));
    asButton(node.row.cells[0], toggle).setAttribute("aria-expanded", false);
  })(root);
  if (rows.length > 3) {
    const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
    input.setAttribute("aria-label", "Filter rows");
    table.parentElement.before(input, count);
    input.addEventListener("input", () => {
      const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
      tests = words.map((word) => matcher(word, names, Number(table.dataset.keys)));
      draw();
    });
  }
  draw();
}

// A chart tells the value of the mark that is nearest to a pointer or a finger. The arrow keys go through them all.
function addReadout(figure) {
  const marks = [...figure.querySelectorAll("svg title")].map((title) => title.parentElement);
  if (!marks.length) return;
  const [picture, readout] = [figure.querySelector("div"), document.createElement("output")];
  let place = -1;
  function show(next) {
    marks[place]?.classList.remove("picked");
    place = (next + marks.length) % marks.length;
    marks[place].classList.add("picked");
    readout.textContent = marks[place].getAttribute("aria-label");
  }
  function point({ clientX: x, clientY: y }) {
    const boxes = marks.map((mark) => mark.getBoundingClientRect());
    const far = boxes.map((b) => Math.hypot(Math.max(b.left - x, x - b.right, 0), Math.max(b.top - y, y - b.bottom, 0)));
    show(far.lastIndexOf(Math.min(...far)));
  }
  readout.textContent = "Point, tap or use the arrow keys for values.";
  picture.tabIndex = 0;
  picture.after(readout);
  for (const kind of ["pointermove", "pointerdown"]) picture.addEventListener(kind, point);
  picture.addEventListener("keydown", (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (step) show(place + step);
  });
}

// A phone hides its scroll bars, so a table that goes on beyond the screen says so.
function addScrollCue(box) {
  const cue = Object.assign(document.createElement("p"), { className: "aside cue", hidden: true });
  cue.textContent = "Scroll the table sideways for more columns \u2192";
  box.after(cue);
  new ResizeObserver(() => (cue.hidden = box.scrollWidth <= box.clientWidth + 1)).observe(box);
}

function openTarget() {
  document.getElementById(location.hash.slice(1))?.querySelector("details")?.setAttribute("open", "");
}

for (const table of document.querySelectorAll("table")) if (table.tBodies[0].rows.length > 1) enliven(table);
document.querySelectorAll(".table").forEach(addScrollCue);
document.querySelectorAll("figure").forEach(addReadout);
addEventListener("hashchange", openTarget);
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
openTarget();
