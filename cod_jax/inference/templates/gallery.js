"use strict";
const PAGE = 100;
const element = id => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const cards = data.cards.map(([confidence, file, objects, frame, time], rank) => (
  {confidence, file, objects, frame, time, rank}
));
const searchable = text => text.normalize().toLowerCase();
const names = data.files.map(([name]) => searchable(name));
const number = count => count.toLocaleString("en");
let matching = [], shown = [], page = 1, pages = 1;

function filter() {
  const percent = element("threshold").value, text = searchable(element("search").value);
  const bestOnly = element("best").checked, seen = new Set();
  const hasNearMisses = percent < Number(element("threshold").defaultValue);
  matching = cards.filter(card => {
    if (!card.objects && !hasNearMisses) return false;
    if ((card.confidence ?? 1) < percent / 100 || !names[card.file].includes(text) || seen.has(card.file)) return false;
    if (bestOnly) seen.add(card.file);
    return true;
  });
  element("percent").textContent = element("threshold").ariaValueText = `${percent}%`;
  element("count").textContent = `${number(matching.length)} picture${matching.length === 1 ? "" : "s"}`;
  // On the last page one watches the least confident cards come and go, so it stays the last.
  const wasLast = page > 1 && page === pages;
  pages = Math.max(1, Math.ceil(matching.length / PAGE));
  show(wasLast ? pages : page);
}

function show(wanted) {
  element("page").value = page = Math.min(Math.max(1, Math.round(wanted) || 1), pages);
  element("page").max = pages;
  element("pages").textContent = number(pages);
  // A button that is really disabled would drop the keyboard's focus.
  for (const id of ["first", "previous"]) element(id).ariaDisabled = page === 1;
  for (const id of ["next", "last"]) element(id).ariaDisabled = page === pages;
  element("more").hidden = page === pages;
  const next = matching.slice((page - 1) * PAGE, page * PAGE);
  if (next.length === shown.length && next.every((card, place) => card === shown[place])) return;
  shown = next;
  element("cards").replaceChildren(...shown.map(drawn));
  addThumbnails();
}

function drawn({confidence, file, objects, frame, time}) {
  const item = element("card").content.cloneNode(true), [name, link] = data.files[file];
  const write = (tag, text) => { item.querySelector(tag).textContent = text; };
  const isPosition = typeof time === "number";
  write("b", confidence === null ? "" : `${Math.floor(100 * confidence + 1e-6)}%`);
  write("span", objects ? `${objects} object${objects === 1 ? "" : "s"}` : "nothing outlined");
  for (const part of name.split(/(?<=\/)/)) item.querySelector("bdi").append(part, document.createElement("wbr"));
  write("small", [isPosition ? clock(time) : time, frame === null ? "" : `frame ${frame}`].filter(Boolean).join(" · "));
  item.querySelector("a").href = isPosition ? `${link}#t=${time}` : link;
  return item;
}

function clock(seconds) {
  const tenths = Math.round(10 * seconds);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function addThumbnails() {
  const blocks = {};
  element("cards").querySelectorAll("img").forEach((image, place) => {
    const rank = shown[place].rank, block = Math.floor(rank / data.block);
    blocks[block] ??= element(`block-${block}`)?.textContent.split("\n");
    const picture = blocks[block]?.[rank % data.block];
    if (picture) image.src = `data:image/webp;base64,${picture}`;
  });
}

function turnTo(wanted) {
  show(wanted);
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
}

for (const id of ["threshold", "search", "best"]) element(id).addEventListener("input", filter);
element("page").addEventListener("change", event => turnTo(event.target.valueAsNumber));
element("first").addEventListener("click", () => turnTo(1));
element("previous").addEventListener("click", () => turnTo(page - 1));
element("next").addEventListener("click", () => turnTo(page + 1));
element("last").addEventListener("click", () => turnTo(pages));
element("more").addEventListener("click", () => {
  turnTo(page + 1);
  element("cards").focus({preventScroll: true});
});
addEventListener("DOMContentLoaded", addThumbnails);
filter();
