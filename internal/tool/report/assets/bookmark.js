// @ts-check
// The moment and the zoom, kept in the page's address so that a reload or a link has them.

/** @typedef {{moment?: number, point?: number, range?: Stretch}} Bookmark The point is that of a sketch. */

/**
 * A moment counts only at its own point, since the file may have been written anew.
 * @returns {Bookmark}
 */
function readBookmark() {
  const [, moment, at] = (/\bmoment=(\d+)@(\d+)/.exec(location.hash) ?? []).map(Number);
  const [, from, to] = (/\bzoom=(\d{1,10})-(\d{1,10})/.exec(location.hash) ?? []).map(Number);
  const [, point] = (/\bpoint=(\d{1,10})/.exec(location.hash) ?? []).map(Number);
  return { moment: at >= 0 && drawing.moments[moment]?.at === at ? moment : undefined, point, range: from < to ? { from, to } : undefined };
}

/**
 * Returns a function that saves changes. What is as the page opens is left out.
 * @param {number} opening A moment.
 * @param {number} points
 * @returns {(changes: Bookmark) => void}
 */
function startBookmark(opening, points) {
  /** @type {Bookmark} */
  const state = {};
  let recent = 0;
  let timer = 0;

  function write() {
    const { moment = opening, point, range: { from, to } = { from: 0, to: points } } = state;
    const parts = [point === undefined ? moment !== opening && `moment=${moment}@${drawing.moments[moment].at}` : `point=${point}`, to - from < points && `zoom=${from}-${to}`];
    const address = new URL(location.href);
    address.hash = parts.filter(Boolean).join("&");
    if (address.href === location.href) return;
    recent++;
    setTimeout(() => recent--, 10_000);
    try {
      history.replaceState(null, "", address);
    } catch {
      // A page in a sandboxed frame may not, and works without.
    }
  }

  return (changes) => {
    Object.assign(state, changes);
    clearTimeout(timer);
    // A reload can overtake a timer, so only a flood waits for one: browsers refuse as many
    // changes as a wheel or a held key makes.
    if (recent < 20) queueMicrotask(write);
    else timer = setTimeout(write, 400);
  };
}
