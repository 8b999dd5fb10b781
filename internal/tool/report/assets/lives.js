// @ts-check
// The lives of buffers: that of a block, and the lists of the largest and the longest-lived.
// A life is known by its index, and -1 is none.

class Lives {
  /**
   * @param {LifeTable} table
   * @param {Timeline} line
   * @param {Stacks} stacks
   */
  constructor(table, line, stacks) {
    this.table = table;
    this.line = line;
    this.stacks = stacks;
    this.numbers = runningSums(table.number ?? []);
    this.born = runningSums(table.born ?? []);
    this.freed = this.born.map((born, i) => (table.span[i] < 0 ? Infinity : born + table.span[i]));
  }

  /**
   * Returns the points of the chart at which a buffer is live.
   * @param {number} life
   * @returns {Stretch}
   */
  range(life) {
    const from = Math.min(this.born[life], this.line.points - 1);
    return { from, to: Math.max(from + 1, Math.min(this.freed[life], this.line.points)) };
  }

  /**
   * @param {View} view
   * @param {number} piece Or -1.
   */
  ofPiece({ pieces: { holder, blocks, life } }, piece) {
    return holder?.[piece] && !blocks[piece] ? this.numbers.indexOf(life[piece]) : -1;
  }

  /**
   * Returns the buffers that are live at a point, or nothing unless they add up to what the chart
   * has there. Some may be left out or asleep, or have had another size.
   * @param {number} point
   */
  liveAt(point) {
    const { width, offset, live } = this.line;
    const bucket = Math.floor(point / width);
    const list = [];
    let bytes = 0;
    for (let i = 0; i < this.born.length && this.born[i] <= point; i++) {
      if (this.freed[i] <= point) continue;
      list.push(i);
      bytes += this.table.size[i];
    }
    return offset[bucket] === point % width && bytes === live[bucket] ? list : undefined;
  }

  /**
   * Returns the first of the buffers that come or go in a range, by size and by length of life, and how many there are.
   * @param {Stretch} range
   * @param {boolean} throughout Whether to add those that are live all through it.
   * @param {number} most
   */
  leading({ from, to }, throughout, most) {
    const { born, freed, table: { size }, line: { points } } = this;
    const span = (/** @type {number} */ i) => Math.min(freed[i], points) - born[i];
    /** @type {number[][]} */
    const [largest, longest] = [[], []];
    /** @type {(list: number[], life: number, lead: (a: number, b: number) => number) => void} */
    const offer = (list, life, lead) => {
      let place = list.length;
      while (place > 0 && lead(life, list[place - 1]) > 0) place--;
      if (place === most) return;
      list.splice(place, 0, life);
      if (list.length > most) list.pop();
    };
    /** @type {((a: number, b: number) => number)[]} */
    const [larger, longer] = [(a, b) => size[a] - size[b] || span(a) - span(b), (a, b) => span(a) - span(b) || size[a] - size[b]];
    let count = 0;
    for (let i = 0; i < born.length && born[i] < to; i++) {
      if (freed[i] <= from || (!throughout && born[i] < Math.max(from, 1) && freed[i] >= to)) continue;
      count++;
      offer(largest, i, larger);
      offer(longest, i, longer);
    }
    return { largest, longest, count };
  }

  /** @param {number} life */
  site(life) {
    return this.table.sites?.[this.table.site[life] - 1];
  }

  /**
   * Returns nothing for a buffer that the run never got to.
   * @param {number} life
   */
  address(life) {
    return this.line.stopped && this.born[life] >= this.line.stopped ? undefined : `0x${this.table.address[life]}`;
  }

  /**
   * Says when a buffer came and went, and by which stack.
   * @param {number} life
   * @returns {Node[]}
   */
  describe(life) {
    const [born, freed, { points, stepped }] = [this.born[life], this.freed[life], this.line];
    const event = (/** @type {number} */ point) => (point < points ? `at event ${formatCount(point - 1)}` : "after the history ended");
    const lines = [];
    if (points > 1) {
      const step = stepped && born < points ? `, step ${formatCount(this.table.step[life])}` : "";
      lines.push(born ? `Allocated ${event(born)}${step}` : "Allocated before the history began");
      if (freed === Infinity) lines.push("Still live at the end");
      else if (freed === born) lines.push("Freed at an event that the history lacks");
      else lines.push(`Freed ${event(freed)}${born && freed < points ? `, ${countOf(freed - born, "event")} later` : ""}`);
    }
    return [...lines.map((line) => element("div", "", line)), ...this.listStack(life)];
  }

  /**
   * Stresses the frame that names the buffer's site and scrolls to it, past the allocator's own.
   * @param {number} life
   */
  listStack(life) {
    const number = this.table.stack[life];
    if (!number) return [];
    const { program, library = [] } = this.stacks.stacks[number - 1];
    const depth = (program ?? library).findIndex((frame) => this.site(life)?.endsWith(this.stacks.frames[frame]));
    const lists = listFrames(this.stacks, number, "Its library frames", new Set([depth]));
    requestAnimationFrame(() => lists[0].scrollTo(0, /** @type {HTMLElement | undefined} */ (lists[0].children[depth])?.offsetTop ?? 0));
    return lists;
  }

  /**
   * @param {View} view
   * @param {number} piece Or -1.
   * @param {number} life What `ofPiece` found.
   */
  describeBlock({ pieces, sketch }, piece, life) {
    if (life >= 0) return [...(sketch && this.address(life) ? [element("div", "", `At ${this.address(life)}`)] : []), ...this.describe(life)];
    const leftOut = pieces.holder?.[piece] && !pieces.blocks[piece] && this.born.length < this.table.total;
    return leftOut ? [element("div", "", "Its life is left out, to keep the page small.")] : [];
  }
}

/** How many rows the lists have at first, and at most. */
const [firstRows, mostRows] = [5, 320];

/**
 * Keeps the lists, and the mark of the buffer that was chosen last, in them or on the map.
 * @param {Lives} lives
 * @param {() => ReturnType<typeof startTimeline> | null} chart
 */
function startBuffers(lives, chart) {
  const panel = /** @type {HTMLDetailsElement} */ (byId("buffers"));
  const throughout = /** @type {HTMLInputElement} */ (byId("throughout"));
  let range = { from: 0, to: 0 };
  let rows = firstRows;
  let [inList, onMap] = [-1, -1];

  /** @param {number} life */
  const mark = (life) => chart()?.markLife(life < 0 ? undefined : lives.range(life));

  /** @param {number} life */
  function zoomButton(life) {
    const button = element("button", "", "Zoom to its life");
    button.addEventListener("click", () => {
      const { from, to } = lives.range(life);
      const points = Math.max(1.5 * (to - from), 12 * lives.line.width);
      mark(life);
      chart()?.show((from + to - points) / 2, points);
      byId("timeline").focus();
    });
    return button;
  }

  function markRows() {
    for (const row of panel.querySelectorAll("tbody tr")) {
      row.querySelector("button")?.setAttribute("aria-pressed", String(row.classList.toggle("on", row.getAttribute("data-life") === String(inList))));
    }
  }

  /** @param {number} life */
  function choose(life) {
    inList = life;
    markRows();
    mark(life < 0 ? onMap : life);
    if (life < 0) return byId("buffer").replaceChildren();
    const [address, site] = [lives.address(life), lives.site(life)];
    const heading = element("b", "", `${formatSize(lives.table.size[life])}${address ? ` at ${address}` : ", had there been room"}`);
    byId("buffer").replaceChildren(heading, element("div", "", site ?? ""), ...lives.describe(life), zoomButton(life));
  }

  /** @param {number} life */
  function rowOf(life) {
    const [born, freed, site, { points, stepped }] = [lives.born[life], lives.freed[life], lives.site(life), lives.line];
    const name = site ? setSite(site, true) : [[lives.address(life) ?? "past the failure", ...(stepped && born ? [formatCount(lives.table.step[life])] : [])].join(", step ")];
    const cells = [formatSize(lives.table.size[life]), born ? formatCount(born - 1) : "earlier", freed === Infinity ? "never" : freed < points ? formatCount(freed - 1) : "later"];
    const row = element("tr", "", element("td", "", element("button", "", ...name)), ...cells.map((cell) => element("td", "", cell)));
    row.setAttribute("data-life", String(life));
    row.addEventListener("click", () => choose(life === inList ? -1 : life));
    return row;
  }

  function list() {
    const { largest, longest, count } = lives.leading(range, throughout.checked, rows);
    byId("largest").lastElementChild?.replaceChildren(...largest.map(rowOf));
    byId("longest").lastElementChild?.replaceChildren(...longest.map(rowOf));
    const which = `${lives.born.length < lives.table.total ? "kept " : ""}buffer`;
    const where = describePoints(range.from, range.to).toLowerCase();
    byId("listed").textContent = `${formatCount(largest.length)} of ${countOf(count, which)} ${throughout.checked ? "live" : "allocated or freed"} in ${where}`;
    byId("more").textContent = rows > firstRows && (rows >= count || rows >= mostRows) ? "Show fewer" : "Show more";
    setOff("more", rows === firstRows && count <= rows);
    markRows();
  }

  onPress("more", () => {
    rows = byId("more").textContent === "Show more" ? 4 * rows : firstRows;
    list();
  });
  throughout.addEventListener("change", list);
  // On a narrow screen they would push the moment far from the chart.
  panel.open = matchMedia("(min-width: 901px)").matches;

  return {
    /** @param {Stretch} next */
    list(next) {
      range = next;
      list();
    },
    /**
     * Marks the life of the block that is chosen, and returns a button that zooms to it.
     * @param {number} life
     */
    followBlock(life) {
      onMap = life;
      // The list's choice stays open, or the map would jump under the pointer.
      mark(life < 0 ? inList : life);
      return life < 0 ? undefined : zoomButton(life);
    },
  };
}
