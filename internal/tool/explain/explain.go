// Package explain reads pasted out-of-memory messages, and says what follows from them.
//
// paste.go undoes what terminals, loggers and editors did to the text. families.go has a row for
// each kind of message: its phrases, and what to say. scan.go finds the phrases and gathers them
// into messages, and clues.go notes what the rest of the text gives away. row.go answers from a
// row alone. For an allocator that prints all its figures, pytorch.go and others.go check them
// against each other, cause.go hands them to [oom.Diagnose], and advice.go answers.
//
// Invariants: a figure is read only between the words that belong on both sides of it, so damage
// loses a figure and does not change it, but for a bare count that is cut off with its message; a
// cause is named only where the figures or the words prove it; and of the input only numbers and
// our own words reach the output.
package explain

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/oom"
	"github.com/cualloc/cualloc/internal/units"
)

const (
	// MaxBytes is the most text that is read.
	MaxBytes = 16 * units.MiB
	// mostKeywords bounds the work on a text that is made of nothing else.
	mostKeywords = 1_000_000
	// mostOthers bounds [Result.Others], which come from the latest mostCompared messages.
	mostOthers, mostCompared = 20, 1000
)

// Unknown is the cause where a message does not tell.
const Unknown oom.Cause = "unknown"

// Figures is what a message tells, in bytes. The others are nil.
type Figures struct {
	Requested *int64 `json:"requested_bytes"`
	Total     *int64 `json:"total_bytes"`
	Free      *int64 `json:"free_bytes"`
	Outside   *int64 `json:"outside_bytes"`
	Limit     *int64 `json:"limit_bytes"`
	Reserved  *int64 `json:"reserved_bytes"`
	Allocated *int64 `json:"allocated_bytes"`
	Idle      *int64 `json:"idle_bytes"`
	Pools     *int64 `json:"private_pool_bytes"` // idle, and kept for graphs
	Peak      *int64 `json:"peak_allocated_bytes"`
	Shortfall *int64 `json:"shortfall_bytes"`
}

// Process is an entry of a message's list. PID is 0 where the message says "this process".
type Process struct {
	PID   int   `json:"pid"`
	Bytes int64 `json:"bytes"`
	Self  bool  `json:"self"`
}

// Explanation is what follows from one message.
type Explanation struct {
	Cause     oom.Cause `json:"cause"`
	Summary   string    `json:"summary"`
	Framework string    `json:"framework"`
	Versions  string    `json:"versions"`
	Line      int       `json:"line"`
	Figures
	Processes []Process `json:"processes"`
	Notes     []string  `json:"notes"` // what the message does not tell, or means other than it seems to
	Advice    []string  `json:"advice"`
	Fix       string    `json:"fix"` // NAME=value of a variable that the advice recommends, or empty

	clues       clues
	unexplained bool // there was room, so needing less may be no cure
	nearlyFull  bool // packing would only just do
}

// Result explains the last message that tells its cause, or else the one that tells most.
type Result struct {
	Explanation
	Messages int           `json:"messages"`
	Others   []Explanation `json:"others"` // the latest of those that differ, in order
}

// ErrNoMessage is the error for a text in which no message is known.
var ErrNoMessage = errors.New("found no out-of-memory message; paste the whole error, with its figures")

// Read explains the messages in r.
func Read(r io.Reader) (*Result, error) {
	content, err := io.ReadAll(io.LimitReader(input.Text(r), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(content) > MaxBytes {
		return nil, fmt.Errorf("the text is longer than the limit of %s; give only its end, as with tail -c 10M", units.Format(MaxBytes))
	}
	var messages []*message
	var s scanner
	// Logs hold stray bytes and zeros, which must not cost a message its figures.
	log := strings.ReplaceAll(strings.ToValidUTF8(string(content), " "), "\x00", "")
	all := voices(log)
	c := cluesIn(all)
	for _, v := range all {
		if messages = append(messages, s.scan(v, c)...); s.keywords > mostKeywords {
			return nil, fmt.Errorf("the text has more than the limit of %d phrases of messages; give only its end, as with tail -c 1M", mostKeywords)
		}
	}
	if slices.ContainsFunc(messages, func(m *message) bool { return !m.family.vague && !m.family.doubtful }) {
		messages = slices.DeleteFunc(messages, func(m *message) bool { return m.family.vague })
	}
	if len(messages) == 0 {
		return nil, ErrNoMessage
	}
	slices.SortStableFunc(messages, func(a, b *message) int { return a.line - b.line })
	return choose(messages), nil
}

func choose(messages []*message) *Result {
	result := &Result{Messages: len(messages), Others: []Explanation{}}
	best := -1
	for _, m := range messages {
		if e := explain(m); weight(m, &e) >= best {
			best, result.Explanation = weight(m, &e), e
		}
	}
	seen := map[string]bool{result.Text(): true}
	for _, m := range slices.Backward(messages[max(len(messages)-mostCompared, 0):]) {
		e := explain(m)
		if text := e.Text(); !seen[text] {
			seen[text], result.Others = true, append(result.Others, e)
		}
		if len(result.Others) == mostOthers {
			break
		}
	}
	slices.Reverse(result.Others)
	return result
}

// weight ranks messages by how much they tell of a failure.
func weight(m *message, e *Explanation) int {
	switch {
	case m.has(harmless) || m.family.warning || m.has(needed) && e.Requested == nil && e.Cause == Unknown:
		return 0
	case m.family.doubtful:
		return 1
	case e.Cause != Unknown:
		return int(fields) + 2
	}
	return len(m.sizes) + 2
}
