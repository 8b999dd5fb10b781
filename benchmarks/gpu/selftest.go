//go:build linux

package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/tool/conformance"
	selftests "github.com/cualloc/cualloc/internal/tool/selftest"
)

// selftest also covers the conformance suite, whose checks are the self-test's first rows.
func selftest(ctx context.Context, m *machine, o *outcome) {
	reports, err := records[selftests.Report](ctx, m, command{args: []string{m.program("cualloc"), "selftest", "--device", "cuda:0", "--json"}})
	if err != nil {
		o.fail("%v", err)
	}
	for _, r := range reports {
		o.Runs = append(o.Runs, r)
		judgeSelftest(r, o)
	}
}

func judgeSelftest(r selftests.Report, o *outcome) {
	missing := map[string]bool{}
	for _, c := range conformance.Checks() {
		missing[c.Name] = true
	}
	counts := o.table("Checks, by their result.", "checks", "passed", "failed", "inconclusive", "skipped")
	figures := o.table("What the self-test measured.", "row", "result")
	suite, rest, doubtful := map[string]int{}, map[string]int{}, map[string][]string{}
	for _, row := range r.Rows {
		result := string(row.Result)
		if missing[row.Name] {
			suite[result]++
		} else {
			rest[result]++
		}
		delete(missing, row.Name)
		switch {
		case result == "FAIL" || row.Detail == "out of time":
			o.fail("%s: %s", row.Name, row.Detail)
		case result == "info":
			figures.add(row.Name, row.Detail)
		case result != "ok":
			doubtful[result] = append(doubtful[result], row.Name)
		}
	}
	for i, count := range []map[string]int{suite, rest} {
		counts.add([]string{"the conformance suite", "the rest of the self-test"}[i],
			strconv.Itoa(count["ok"]), strconv.Itoa(count["FAIL"]), strconv.Itoa(count["inconclusive"]), strconv.Itoa(count["skip"]))
	}
	for _, result := range []string{"inconclusive", "skip"} {
		if names := doubtful[result]; len(names) > 0 {
			o.Unchecked = append(o.Unchecked, result+": "+strings.Join(names, ", "))
		}
	}
	if len(missing) > 0 {
		o.fail("%d of the conformance suite's checks did not run", len(missing))
	}
}
