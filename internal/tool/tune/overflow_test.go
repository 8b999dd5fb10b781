package tune

import (
	"slices"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/tool/replay"
	"github.com/cualloc/cualloc/internal/units"
)

func TestLeastOverflow(t *testing.T) {
	const capacity, conf = 1000 * units.MiB, "page_slack:0,host_overflow:"
	for _, c := range []struct {
		needs, takes int64 // MiB: the least that completes, and the peak where the bound allows it
		tried, want  string
	}{
		{100, 100, "1GiB 128MiB 64MiB", "128MiB"},
		{60, 200, "1GiB 256MiB 128MiB 64MiB 32MiB", "64MiB"},
		{2, 2, "1GiB 2MiB", "2MiB"},
		{1024, 1024, "1GiB 512MiB", "1GiB"},
		{1026, 1026, "1GiB", ""},
	} {
		var tried []string
		least, err := LeastOverflow("page_slack:0", capacity, func(bounded string) (*replay.Result, error) {
			value := strings.TrimPrefix(bounded, conf)
			tried = append(tried, value)
			bound, err := units.ParseBytes(value)
			if bound < c.needs*units.MiB {
				return nil, err
			}
			r := &replay.Result{}
			r.Stats.Overflow.ReservedBytes.Peak = min(bound, c.takes*units.MiB)
			return r, nil
		})
		var got string
		if least != nil {
			got = strings.TrimPrefix(least.Conf, conf)
		}
		if err != nil || got != c.want || !slices.Equal(tried, strings.Fields(c.tried)) {
			t.Errorf("%+v: got %q after %q, %v", c, got, tried, err)
		}
	}
}
