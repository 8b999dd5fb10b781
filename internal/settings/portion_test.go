package settings

import (
	"math"
	"testing"
)

func TestLimitAndCeiling(t *testing.T) {
	const total, unset = 1000, math.MaxInt64
	for conf, want := range map[string]struct{ limit, ceiling int64 }{
		"":                                {unset, total},
		"memory_limit:600":                {600, 600},
		"memory_limit:2000":               {2000, total},
		"memory_limit:25%":                {250, 250},
		"per_process_memory_fraction:0.5": {500, 500},
		"per_process_memory_fraction:0.5,memory_limit:400": {400, 400},
		"per_process_memory_fraction:0.5,memory_limit:600": {500, 500},
		"headroom:100":                         {unset, 900},
		"headroom:100,memory_limit:950":        {950, 900},
		"headroom:1500":                        {unset, -500},
		"oversubscribe:True":                   {unset, unset},
		"oversubscribe:True,memory_limit:2000": {2000, 2000},
		"oversubscribe:True,headroom:10%":      {unset, 900},
	} {
		c, _, err := Load([]string{conf}, nil)
		if err != nil {
			t.Fatal(err)
		}
		c = c.OnDevice(total)
		if limit, ceiling := c.LimitOn(total), c.CeilingOn(total); limit != want.limit || ceiling != want.ceiling {
			t.Errorf("%q: limit %d and ceiling %d, want %d and %d", conf, limit, ceiling, want.limit, want.ceiling)
		}
	}
}
