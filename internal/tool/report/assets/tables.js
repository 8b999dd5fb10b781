// @ts-check
// The tables of a moment: its holders with their callers, and its waste.

/** The style sheet has one colour more, for the rest. */
const holderColours = 7;

/** @type {(part: number, whole: number) => string} */
const formatShare = (part, whole) => `${((100 * part) / Math.max(1, whole)).toFixed(1)}%`;

/**
 * @param {number} part
 * @param {number} whole
 */
function shareCell(part, whole) {
  const bar = element("span", "bar");
  bar.style.setProperty("--share", formatShare(part, whole));
  return element("td", "", bar, element("span", "", formatShare(part, whole)));
}

/**
 * Sets a site so that the eye finds its file: the folders are quiet, and a line breaks after one.
 * @param {string} site
 * @param {boolean} brief Whether to keep only the last of many folders.
 * @returns {(Node | string)[]}
 */
function setSite(site, brief) {
  const [, label, path, rest] = /^(.*?)(\S*[\\/])([^\\/\s]+:\d+.*)$/.exec(site) ?? [];
  if (!path) return [site];
  let folders = path.match(/[^\\/]*[\\/]/g) ?? [path];
  if (brief && path.length > 24 && folders.length > 1) folders = [`…${path.slice(-1)}`, ...folders.slice(-1)];
  const quiet = element("span", "quiet", ...folders.flatMap((folder) => [folder, element("wbr", "")]));
  quiet.title = path;
  return [label, quiet, rest];
}

/** @param {View} view */
function showWaste({ waste = [], reserved }) {
  byId("waste").hidden = waste.length === 0;
  const rows = waste.map(({ name, meaning, bytes }) =>
    element("tr", "", element("td", "", name, element("div", "quiet", meaning)), element("td", "", formatSize(bytes)), shareCell(bytes, reserved)));
  byId("waste").lastElementChild?.replaceChildren(...rows);
}

/**
 * Lists the frames of the program, and then offers those of its libraries.
 * @param {Stacks} all
 * @param {number} number Of a stack, from 1.
 * @param {string} whose Names the library frames.
 * @param {Set<number>} [forks] The depths to stress.
 */
function listFrames({ frames, stacks }, number, whose, forks) {
  /** @type {(indexes: number[], stressed?: Set<number>) => HTMLElement} */
  const list = (indexes, stressed) => element("ol", "frames", ...indexes.map((frame, depth) => element("li", stressed?.has(depth) ? "fork" : "", ...setSite(frames[frame], false))));
  const { program, library } = stacks[number - 1];
  const own = list(program ?? library ?? [], forks);
  return program && library ? [own, element("details", "library", element("summary", "", whose), list(library))] : [own];
}

/**
 * Lists callers by share. Each is named by the frames where it parts from the others.
 * @param {Holder} holder
 * @param {Stacks} all
 */
function listCallers({ callers = [], bytes: whole }, { frames, stacks }) {
  const routes = callers.map(({ stack }) => (stack && (stacks[stack - 1].program ?? stacks[stack - 1].library)) || []);
  return callers.map(({ bytes, blocks, stack, others }, i) => {
    const share = [element("b", "", formatShare(bytes, whole)), ` ${formatSize(bytes)} in ${countOf(blocks, "block")}`];
    if (!stack) return element("div", "caller", ...share, others ? `, from ${countOf(others, "other caller")}` : ", with no stack kept");

    const route = routes[i];
    const forks = new Set(routes.filter((other) => other.length).map((other) => route.findIndex((frame, depth) => frame !== other[depth])));
    const via = route.filter((_, depth) => forks.has(depth)).flatMap((frame, n) => [n ? " ← " : ", via ", ...setSite(frames[frame], true)]);
    const lists = listFrames({ frames, stacks }, stack, "The library frames of its largest block", forks);
    const details = element("details", "caller", element("summary", "", ...share, ...via), ...lists);
    details.open = callers.length === 1;
    return details;
  });
}

/**
 * Returns a function that shows a moment's holders. A holder that was chosen stays so,
 * and keeps its colour, from moment to moment.
 * @param {Stacks} stacks
 * @param {ReturnType<typeof startMap>} map
 * @returns {(view: View) => void}
 */
function startHolders(stacks, map) {
  /** @type {string | undefined} */
  let chosen;
  /** @type {Map<string, number>} */
  let coloured = new Map();
  /** @type {(holder: Holder) => string} */
  const keyOf = ({ name, rest }) => (rest ? "" : name);

  /** @param {Holder[]} holders */
  function assignColours(holders) {
    const largest = holders.slice(0, holderColours).map(keyOf);
    coloured = new Map([...coloured].filter(([key]) => largest.includes(key)));
    const free = [...Array(holderColours).keys()].filter((n) => ![...coloured.values()].includes(n));
    for (const key of largest) if (!coloured.has(key)) coloured.set(key, free.shift() ?? holderColours);
    return holders.map((holder) => coloured.get(keyOf(holder)) ?? holderColours);
  }

  return (view) => {
    const { holders = [] } = view;
    const colours = assignColours(holders);
    const chosenIndex = () => holders.findIndex((holder) => keyOf(holder) === chosen);
    const callers = element("tr", "");

    function showChoice() {
      const index = chosenIndex();
      rows.forEach((row, i) => {
        row.classList.toggle("on", i === index);
        row.querySelector("button")?.setAttribute(holders[i].callers ? "aria-expanded" : "aria-pressed", String(i === index));
      });
      callers.remove();
      if (holders[index]?.callers) {
        const cell = element("td", "", element("div", "quiet", "Its callers by share, innermost frame first"), ...listCallers(holders[index], stacks));
        cell.colSpan = 4;
        callers.className = `callers c${colours[index]}`;
        callers.replaceChildren(cell);
        rows[index].after(callers);
      }
      map.light(index + 1);
    }

    const rows = holders.map((holder, i) => {
      const button = element("button", "", element("i", ""), ...setSite(holder.name, true));
      if (holder.pending) button.append(element("span", "quiet", ` (${formatSize(holder.pending)} pending)`));
      const cells = [element("td", "", button), element("td", "count", formatCount(holder.blocks)), element("td", "", formatSize(holder.bytes))];
      const row = element("tr", `holder c${colours[i]}`, ...cells, shareCell(holder.bytes, view.active));
      row.addEventListener("click", () => {
        chosen = chosen === keyOf(holder) ? undefined : keyOf(holder);
        showChoice();
      });
      row.addEventListener("pointerenter", (event) => event.pointerType === "touch" || chosenIndex() >= 0 || map.light(i + 1));
      row.addEventListener("pointerleave", () => map.light(chosenIndex() + 1));
      return row;
    });
    byId("holders").hidden = rows.length === 0;
    byId("holders").lastElementChild?.replaceChildren(...rows);
    map.show(view, colours);
    showChoice();
  };
}
