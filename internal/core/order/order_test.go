package order_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/cudaext"
	"github.com/cualloc/cualloc/internal/core/order"
)

// row is a state, which the steps before build from a tracker with six events; calls; and the
// state after them.
type row struct {
	name          string
	events        int // in place of six; none for no events
	before, calls []step
	after         state
}

const none = -1

// state has lists that commas separate. The first three tell of the calls only.
type state struct {
	results, driver, delivered string
	queued                     string // in the order of polling
	inUse, retired             string // streams
	held                       int    // events that are not in the pool
}

func run(t *testing.T, rows []row) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			events := max(cmp.Or(row.events, 6), 0)
			r := newRig(events)
			for _, step := range row.before {
				step(r)
			}
			r.results, r.device.calls, r.delivered, r.Records, r.Queries = nil, nil, nil, 0, 0
			for _, step := range row.calls {
				step(r)
			}
			got := r.state(events)
			if got != row.after {
				t.Errorf("\n got %#v\nwant %#v", got, row.after)
			}
			if r.Busy() != (got.queued != "") {
				t.Errorf("Busy is %v with %q queued", r.Busy(), got.queued)
			}
			if r.Records != int64(strings.Count(got.driver, "record")) || r.Queries != int64(strings.Count(got.driver, "query")) {
				t.Errorf("it counts %d records and %d queries for %q", r.Records, r.Queries, got.driver)
			}
		})
	}
}

// state empties the pool.
func (r *rig) state(events int) state {
	var queued, inUse, retired []string
	r.Each(func(item string) { queued = append(queued, item) })
	for s := range r.queues {
		if r.queues[s].InUse() {
			inUse = append(inUse, stream(s).String())
		}
		if r.queues[s].Retired() {
			retired = append(retired, stream(s).String())
		}
	}
	join := func(list []string) string { return strings.Join(list, ", ") }
	return state{
		results: join(r.results), driver: join(r.device.calls), delivered: join(r.delivered),
		queued: join(queued), inUse: join(inUse), retired: join(retired), held: events - len(r.TakeSpares()),
	}
}

func TestThePool(t *testing.T) {
	run(t, []row{
		{
			name: "an empty pool gives no event", events: none,
			calls: []step{takeSpare},
			after: state{results: "event 0"},
		},
		{
			name: "the event added last is taken first, and 0 is none", events: none,
			calls: []step{addSpare(7, 8, 0), takeSpare, takeSpare, takeSpare},
			after: state{results: "event 8, event 7, event 0"},
		},
		{
			name: "a delivered fence's event is used again", events: 1,
			before: []step{fence("x", a), finish(a), poll},
			calls:  []step{fence("y", b)},
			after:  state{results: "1 to deliver", driver: "record 1 on b", queued: "y", held: 1},
		},
	})
}

func TestUses(t *testing.T) {
	run(t, []row{
		{
			name:  "each stream sets one event aside, with no driver call",
			calls: []step{use("x", a, b, a), users("x")},
			after: state{results: "used by [a b]", inUse: "a, b", held: 2},
		},
		{
			name: "with no event only a known stream is accepted", events: 1,
			before: []step{use("x", a)},
			calls:  []step{use("x", a, b), users("x")},
			after:  state{results: "no event for b, used by [a]", inUse: "a", held: 1},
		},
		{
			name:   "forgetting returns the events, and leaves other items alone",
			before: []step{use("x", a, b), use("y", b)},
			calls:  []step{forget("x"), users("x")},
			after:  state{results: "used by []", inUse: "b", held: 1},
		},
		{
			name:   "a new use drops the streams that are retired and done",
			before: []step{use("x", a, b), retire(a), retire(b), finish(a), poll},
			calls:  []step{use("x", c), users("x")},
			after:  state{results: "used by [b c]", queued: "end", inUse: "b, c", retired: "a, b", held: 3},
		},
		{
			name:  "an item that nobody uses is not queued",
			calls: []step{enqueue("x")},
			after: state{results: "0 to deliver"},
		},
		{
			name:   "enqueuing records on each stream, and empties the set",
			before: []step{use("x", a, b)},
			calls:  []step{enqueue("x"), users("x")},
			after:  state{results: "2 to deliver, used by []", driver: "record 1 on a, record 2 on b", queued: "x, x", held: 2},
		},
		{
			name:   "a failed recording is reported, and every fence is queued",
			before: []step{use("x", a, b), fail("record 1 on a", errDriver)},
			calls:  []step{enqueue("x")},
			after:  state{results: "2 to deliver, driver error", driver: "record 1 on a, record 2 on b", queued: "x, x", held: 2},
		},
	})
}

func TestPolling(t *testing.T) {
	four := []step{fence("w", a), fence("x", a), fence("y", a), fence("z", a)}
	oneEach := []step{fence("w", a), fence("x", b), fence("y", c), fence("z", d)}
	run(t, []row{
		{
			name:  "idle streams cost nothing",
			calls: []step{poll},
		},
		{
			name:   "only the head of a busy stream is asked",
			before: four,
			calls:  []step{poll},
			after:  state{driver: "query 1", queued: "w, x, y, z", held: 4},
		},
		{
			name:   "the last fence speaks for those before it",
			before: four,
			calls:  []step{finish(a), poll},
			after:  state{driver: "query 1, query 4", delivered: "w from a, x from a, y from a, z from a"},
		},
		{
			name:   "delivery stops where the work has got, and asks the last fence once",
			before: []step{fence("v", a), fence("w", a), fence("x", a), fence("y", a), fence("z", a)},
			calls:  []step{finishFirst(2, a), poll},
			after:  state{driver: "query 1, query 5, query 2, query 3", delivered: "v from a, w from a", queued: "x, y, z", held: 3},
		},
		{
			name:   "of two fences neither is asked twice",
			before: []step{fence("x", a), fence("y", a)},
			calls:  []step{finishFirst(1, a), poll},
			after:  state{driver: "query 1, query 2", delivered: "x from a", queued: "y", held: 1},
		},
		{
			name:   "a slow stream holds up no other",
			before: []step{fence("x", a, b)},
			calls:  []step{finish(b), poll},
			after:  state{driver: "query 1, query 2", delivered: "x from b", queued: "x", held: 1},
		},
		{
			name:   "a bounded poll counts only the streams with nothing to deliver",
			before: oneEach,
			calls:  []step{finish(a, d), pollSome(2)},
			after:  state{driver: "query 1, query 2, query 3", delivered: "w from a", queued: "z, x, y", held: 3},
		},
		{
			name:   "bounded polls take the streams in turn",
			before: oneEach,
			calls:  []step{pollSome(1), pollSome(1), pollSome(3)},
			after:  state{driver: "query 1, query 2, query 3, query 4, query 1", queued: "x, y, z, w", held: 4},
		},
		{
			name:   "a failed query loses nothing",
			before: []step{fence("x", a), fence("y", b), finish(a, b), fail("query 1", errDriver)},
			calls:  []step{poll, poll},
			after:  state{results: "driver error", driver: "query 1, query 1, query 2", delivered: "x from a, y from b"},
		},
		{
			name:   "a failed query of the last fence is reported",
			before: four,
			calls:  []step{finish(a), fail("query 4", errDriver), poll},
			after:  state{results: "driver error", driver: "query 1, query 4", queued: "w, x, y, z", held: 4},
		},
		{
			name:   "a paused tracker neither polls nor waits",
			before: []step{fence("x", a), finish(a), pause(true)},
			calls:  []step{poll, pollDue, wait},
			after:  state{queued: "x", held: 1},
		},
	})
}

func TestWhenAPollIsDue(t *testing.T) {
	oneEach := []step{fence("w", a), fence("x", b), fence("y", c), fence("z", d)}
	run(t, []row{
		{
			name:   "at first, and then once in a round of calls",
			before: []step{fence("x", a)},
			calls:  []step{callsUntilDue, pollDue, callsUntilDue},
			after:  state{results: "due at call 1, due at call 256", driver: "query 1", queued: "x", held: 1},
		},
		{
			name:   "streams share the round, one to a poll",
			before: oneEach,
			calls:  []step{pollDue, callsUntilDue},
			after:  state{results: "due at call 64", driver: "query 1", queued: "x, y, z, w", held: 4},
		},
		{
			name:   "at once after a wait on the host, up to two busy streams",
			before: append([]step{pollDue}, oneEach...),
			calls:  []step{hostWaits, callsUntilDue, pollDue, callsUntilDue},
			after:  state{results: "due at call 1, due at call 64", driver: "query 1, query 2", queued: "y, z, w, x", held: 4},
		},
		{
			name:   "after a wait for everything it finds everything",
			before: oneEach,
			calls:  []step{finish(a, b, c, d), hostWaits, pollDue},
			after:  state{driver: "query 1, query 2, query 3, query 4", delivered: "w from a, x from b, y from c, z from d"},
		},
		{
			name:   "still, if the poll after a wait failed",
			before: []step{fence("x", a), hostWaits, fail("query 1", errDriver)},
			calls:  []step{pollDue, callsUntilDue},
			after:  state{results: "driver error, due at call 1", driver: "query 1", queued: "x", held: 1},
		},
		{
			name:   "still, if the tracker was paused",
			before: []step{fence("x", a), hostWaits, pause(true)},
			calls:  []step{pollDue, pause(false), callsUntilDue},
			after:  state{results: "due at call 1", queued: "x", held: 1},
		},
	})
}

func TestManyStreamsDoNotMakePollsMoreFrequent(t *testing.T) {
	r := newRig(0)
	for i := range 100 {
		uses := r.usesOf("x")
		r.AddUse(uses, new(order.Queue[string]), true)
		if _, err := r.Enqueue(uses, fmt.Sprint(i)); err != nil {
			t.Fatal(err)
		}
	}
	pollDue(r)
	callsUntilDue(r)
	if got := strings.Join(r.results, ", "); got != "due at call 32" {
		t.Error(got)
	}
}

func TestUnrecordedFences(t *testing.T) {
	const capturedEvent cudaext.Result = 907
	failed := []step{fail("record 1 on a", errDriver), fence("x", a)}
	run(t, []row{
		{
			name:   "no poll delivers one",
			before: failed,
			calls:  []step{finish(a), poll, latest(a)},
			after:  state{results: "latest unknown", queued: "x", held: 1},
		},
		{
			name:   "it waits for the next recorded fence",
			before: failed,
			calls:  []step{fence("y", a), poll, latest(a)},
			after:  state{results: "1 to deliver, latest 2", driver: "record 2 on a, query 2", queued: "x, y", held: 2},
		},
		{
			name:   "it completes with the next recorded fence",
			before: failed,
			calls:  []step{fence("y", a), finish(a), poll},
			after:  state{results: "1 to deliver", driver: "record 2 on a, query 2", delivered: "x from a, y from a"},
		},
		{
			name:   "it does not complete with an earlier one",
			before: []step{fence("x", a), fence("y", a), fail("record 3 on a", errDriver), fence("z", a)},
			calls:  []step{finish(a), poll},
			after:  state{driver: "query 1, query 2", delivered: "x from a, y from a", queued: "z", held: 1},
		},
		{
			name: "one with no event takes a wait for the device", events: none,
			calls: []step{useWithoutEvent("x", a), enqueue("x"), wait, poll},
			after: state{results: "1 to deliver, for the device", driver: "wait for all", delivered: "x from a"},
		},
		{
			name:   "a deferred stream never reaches the driver",
			before: []step{deferQueue(a)},
			calls:  []step{fence("x", a), poll},
			after:  state{results: "1 to deliver", queued: "x", held: 1},
		},
		{
			name:   "resuming records one event for all",
			before: []step{deferQueue(a), fence("x", a), fence("y", a)},
			calls:  []step{resume(a), finish(a), poll},
			after:  state{driver: "record 2 on a, query 2", delivered: "x from a, y from a"},
		},
		{
			name:   "resuming records nothing if nothing was put off",
			before: []step{fence("x", a), deferQueue(a), deferQueue(b)},
			calls:  []step{resume(a), resume(b), fence("y", b)},
			after:  state{results: "1 to deliver", driver: "record 2 on b", queued: "x, y", held: 2},
		},
		{
			name:   "a failure to resume is reported",
			before: []step{deferQueue(a), fence("x", a), fail("record 1 on a", errDriver)},
			calls:  []step{resume(a), poll},
			after:  state{results: "driver error", driver: "record 1 on a", queued: "x", held: 1},
		},
		{
			name:   "an event that fell into a capture is not asked again",
			before: []step{fence("x", a), fence("y", a), fence("z", b), finish(a, b), fail("query 1", capturedEvent)},
			calls:  []step{poll, poll},
			after:  state{driver: "query 1, query 3", delivered: "z from b", queued: "x, y", held: 2},
		},
		{
			name:   "after an invalid event only a wait for the device delivers",
			before: []step{fence("x", a), fence("y", a), fail("query 1", cudaext.ErrInvalidValue), poll},
			calls:  []step{wait, poll},
			after:  state{results: "for the device", driver: "wait for all", delivered: "x from a, y from a"},
		},
	})
}

func TestRetiring(t *testing.T) {
	run(t, []row{
		{
			name:   "the last fence follows the others",
			before: []step{fence("x", a)},
			calls:  []step{retire(a), finish(a), poll},
			after:  state{driver: "record 2 on a, query 1, query 2", delivered: "x from a, end from a", retired: "a"},
		},
		{
			name:   "a later item waits for the last fence, and the handle is not used",
			before: []step{use("x", a), retire(a)},
			calls:  []step{enqueue("x"), poll, latest(a)},
			after:  state{results: "1 to deliver, latest 2", driver: "query 2", queued: "end, x", retired: "a", held: 2},
		},
		{
			name:   "a later item completes with the last fence",
			before: []step{use("x", a), retire(a), enqueue("x")},
			calls:  []step{wait, poll},
			after:  state{driver: "wait for 2", delivered: "end from a, x from a", retired: "a"},
		},
		{
			name:   "a stream that is retired and done holds nothing back",
			before: []step{use("x", a), retire(a), finish(a), poll},
			calls:  []step{enqueue("x")},
			after:  state{results: "0 to deliver", retired: "a"},
		},
		{
			name:   "it is retired even if the recording fails",
			before: []step{fail("record 1 on a", errDriver)},
			calls:  []step{retire(a), poll},
			after:  state{results: "driver error", driver: "record 1 on a", queued: "end", retired: "a", held: 1},
		},
		{
			name: "with no event it takes a wait for the device", events: none,
			calls: []step{retire(a), poll, wait, poll},
			after: state{results: "for the device", driver: "wait for all", delivered: "end from a", retired: "a"},
		},
		{
			name:   "an abandoned handle is not used, and earlier fences do not stand in",
			before: []step{fence("x", a), finish(a)},
			calls:  []step{abandon(a), poll},
			after:  state{driver: "query 1", delivered: "x from a", queued: "end", retired: "a"},
		},
		{
			name:  "closing leaves no fence",
			calls: []step{closeQueue(a), latest(a)},
			after: state{results: "latest 0", retired: "a"},
		},
	})
}

func TestWaiting(t *testing.T) {
	run(t, []row{
		{
			name:   "after the waits a poll delivers all without asking",
			before: []step{fence("x", a, b), fence("y", a)},
			calls:  []step{wait, poll},
			after:  state{driver: "wait for 1, wait for 3, wait for 2", delivered: "x from a, y from a, x from b"},
		},
		{
			name:   "a wait delivers nothing, and is not repeated",
			before: []step{fence("x", a)},
			calls:  []step{wait, wait},
			after:  state{driver: "wait for 1", queued: "x", held: 1},
		},
		{
			name:   "a wait says nothing of later fences",
			before: []step{fence("x", a), wait, fence("y", a)},
			calls:  []step{poll},
			after:  state{driver: "query 2", delivered: "x from a", queued: "y", held: 1},
		},
		{
			name:   "a recorded fence spares the wait for the device",
			before: []step{fail("record 1 on a", errDriver), fence("x", a), fence("y", a)},
			calls:  []step{wait, poll},
			after:  state{driver: "wait for 2", delivered: "x from a, y from a"},
		},
		{
			name:   "a wait for a captured event turns to the device",
			before: []step{fence("x", a), fail("wait for 1", cudaext.ErrInvalidValue)},
			calls:  []step{wait, poll},
			after:  state{driver: "wait for 1, wait for all", delivered: "x from a"},
		},
		{
			name:   "a failed wait completes nothing",
			before: []step{fence("x", a), fail("wait for 1", errDriver)},
			calls:  []step{wait, poll},
			after:  state{results: "driver error", driver: "wait for 1, query 1", queued: "x", held: 1},
		},
	})
}

func TestCallsGoToTheDeviceThatWasSetLast(t *testing.T) {
	r, other := newRig(1), newRig(0).device
	r.SetDevice(other)
	fence("x", a)(r)
	if got := fmt.Sprint(r.device.calls, other.calls); got != "[] [record 1 on a]" {
		t.Error(got)
	}
}
