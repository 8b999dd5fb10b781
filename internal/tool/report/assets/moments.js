// @ts-check
// Starts the page, and shows the moment that is chosen.

/** More failures than this go into a menu. */
const failureButtons = 3;

/**
 * Offers the named moments, and returns a function that marks those of one moment.
 * @param {(moment: number) => void} choose
 * @returns {(moment: number) => void}
 */
function startLandmarks(choose) {
  const failures = drawing.landmarks.filter(({ failed }) => failed).sort((a, b) => a.moment - b.moment);
  const inMenu = failures.length > failureButtons ? failures : [];
  const offered = [...(inMenu.length ? [] : failures), ...drawing.landmarks.filter(({ failed }) => !failed)];
  const buttons = offered.map(({ name, failed, moment }) => {
    const button = element("button", failed ? "failure" : "", name);
    button.addEventListener("click", () => choose(moment));
    return button;
  });
  const menu = element("select", "failure", new Option(countOf(inMenu.length, "failure"), ""), ...inMenu.map(({ name, moment }) => new Option(name, String(moment))));
  menu.ariaLabel = "Failures";
  menu.options[0].disabled = true;
  menu.addEventListener("change", () => choose(Number(menu.value)));
  byId("landmarks").append(...(inMenu.length ? [menu] : []), ...buttons);

  return (moment) => {
    buttons.forEach((button, i) => (button.ariaPressed = String(button.classList.toggle("on", offered[i].moment === moment))));
    menu.selectedIndex = 1 + inMenu.findIndex((failure) => failure.moment === moment);
    menu.classList.toggle("on", menu.selectedIndex > 0);
  };
}

/**
 * @param {number} moment
 * @param {{at: number, when: string}} place
 * @param {View} view
 * @param {Timeline} line
 * @param {number} [asked] The point that was clicked.
 */
function showTitle(moment, { at, when }, view, line, asked) {
  const marks = drawing.landmarks.filter((landmark) => landmark.moment === moment);
  const mark = marks.find(({ failed }) => failed) ?? marks[0];
  const details = [mark && line.points > 1 ? `${capitalized(when)}.` : "", mark?.detail];
  if (asked !== undefined && asked !== at && !mark?.failed) details.push(`This is the nearest moment kept to ${describePoints(asked, asked + 1).toLowerCase()}.`);
  if (view.roomy) details.push("The run did not get this far. These are the buffers that it would have had.");
  else if (view.sketch) details.push("Here the page has only the buffers. For a full map, pick a dot on the chart, or ‹ or ›.");
  byId("moment-title").textContent = mark?.title ?? `At ${when}`;
  byId("moment-detail").textContent = details.filter(Boolean).join(" ");
  byId("moment").classList.toggle("failed", Boolean(mark?.failed));
}

/**
 * @param {View} view
 * @param {Timeline} line
 */
function showTotals(view, { ceiling, width }) {
  const totals = [["Live", formatSize(view.live)]];
  if (view.roomy) {
    totals.push(["Available", formatSize(ceiling)]);
    if (view.live > ceiling) totals.push(["Too much by", formatSize(view.live - ceiling)]);
  } else if (view.sketch) {
    totals.push([width > 1 ? "Reserved, at most" : "Reserved", formatSize(view.reserved)]);
  } else {
    totals.push(
      ["Reserved", formatSize(view.reserved)],
      ["Idle", formatSize(view.reserved - view.active)],
      ["Largest idle block", formatSize(view.pieces.size?.[largestIdle(view)] ?? 0)],
      ["Segments", formatCount(view.segmentCount)],
    );
  }
  if (view.onHost) totals.push(["Also, on the host", formatSize(view.onHost)]);
  if (view.asleep) totals.push(["Also, asleep", formatSize(view.asleep)]);
  byId("totals").replaceChildren(...totals.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
  const [empty, inUseOnly] = [!view.pieces.size?.length, Boolean(view.roomy || view.sketch)];
  byId("empty").hidden = !empty || inUseOnly;
  byId("memory").hidden = empty;
  byId("map-title").textContent = inUseOnly ? "Buffers in use" : "Segments and blocks";
  for (const id of ["idle", "largest-idle"]) byId(id).hidden = inUseOnly;
}

async function startPage() {
  /** @type {[Timeline, Stacks, LifeTable]} */
  const [line, stacks, table] = await Promise.all([drawing.timeline, drawing.stacks, drawing.lives].map(unpack));
  const [section, chart, last] = [byId("moment"), document.getElementById("chart"), drawing.moments.length - 1];
  for (const part of [section, chart]) part?.removeAttribute("hidden");
  section.querySelector("nav")?.toggleAttribute("hidden", last === 0);

  const lives = new Lives(table, line, stacks);
  const opening = drawing.landmarks[0].moment;
  const [saved, save] = [readBookmark(), startBookmark(opening, line.points)];
  const buffers = chart && startBuffers(lives, () => timeline);
  const timeline = chart && startTimeline(/** @type {HTMLCanvasElement} */ (byId("timeline")), line, lives, choose, (range) => {
    buffers?.list(range);
    save({ range });
  });
  const map = startMap(/** @type {HTMLCanvasElement} */ (byId("map")), (view, piece) => {
    const life = lives.ofPiece(view, piece);
    const button = buffers?.followBlock(life);
    return [...lives.describeBlock(view, piece, life), ...(button ? [button] : [])];
  });
  const showHolders = startHolders(stacks, map);
  const markLandmarks = startLandmarks(choose);
  let chosen = 0;
  let latest = 0;

  /**
   * @param {number} moment
   * @param {number} [asked] The point that was clicked.
   * @param {boolean} [exactly] Whether to sketch that point instead, if the lives can.
   */
  async function choose(moment, asked, exactly) {
    const live = exactly && asked !== undefined ? lives.liveAt(asked) : undefined;
    const point = live && asked;
    chosen = point === undefined ? Math.max(0, Math.min(last, moment)) : drawing.moments.findLastIndex(({ at }) => at <= point) + 0.5;
    const place = point === undefined ? drawing.moments[chosen] : { at: point, when: describeCrest(line, point) };
    markLandmarks(chosen);
    timeline?.markMoment(chosen, place, asked === undefined);
    save({ moment: chosen, point });
    section.ariaBusy = "true";
    const turn = ++latest;
    const view = live ? sketchView(lives, live, place.at) : await unpackView(drawing.moments[chosen]);
    if (turn !== latest) return; // another was chosen meanwhile
    showTitle(chosen, place, view, line, asked);
    showTotals(view, line);
    showHolders(view);
    showWaste(view);
    section.ariaBusy = "false";
  }

  byId("earlier").addEventListener("click", () => choose(Math.ceil(chosen - 1)));
  byId("later").addEventListener("click", () => choose(Math.floor(chosen + 1)));

  /** @param {Bookmark} bookmark */
  function restore({ moment = opening, point, range = { from: 0, to: line.points } }) {
    choose(moment, point, true);
    timeline?.show(range.from, range.to - range.from);
  }
  addEventListener("hashchange", () => restore(readBookmark()));
  restore(saved);
}

startPage();
