"use strict";
// A heading sorts up, then down, then back. Empty cells stay last.
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(first, second, sign) {
  const [a, b] = [first.dataset.v, second.dataset.v];
  if (a !== undefined && b !== undefined) return sign * (a - b);
  if (a !== undefined || b !== undefined) return a === undefined ? 1 : -1;
  if (!first.textContent || !second.textContent) return !first.textContent - !second.textContent;
  return sign * collator.compare(first.textContent, second.textContent);
}

function makeSortable(table, rows) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    if (!heading.textContent) return;
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    button.addEventListener("click", () => {
      const order = { ascending: "descending", descending: null, null: "ascending" }[heading.getAttribute("aria-sort")];
      headings.forEach((each) => each.removeAttribute("aria-sort"));
      const sorted = [...rows];
      if (order) {
        heading.setAttribute("aria-sort", order);
        sorted.sort((a, b) => compare(a.cells[column], b.cells[column], order === "ascending" ? 1 : -1));
      }
      table.tBodies[0].append(...sorted);
    });
  });
}

function makeFilterable(table, rows) {
  const input = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter rows" });
  input.setAttribute("aria-label", "Filter rows");
  table.parentElement.before(input);
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word));
    }
  });
}

for (const table of document.querySelectorAll("table")) {
  const rows = [...table.tBodies[0].rows];
  if (rows.length > 1) makeSortable(table, rows);
  if (rows.length > 3) makeFilterable(table, rows);
}
