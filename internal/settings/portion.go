package settings

import (
	"math"
	"strconv"
	"strings"

	"github.com/cualloc/cualloc/internal/units"
)

// portion is so many bytes or, if share is above 0, that many hundredths of the device.
type portion struct {
	bytes int64
	share float64
}

// sizeOrShare is a size, or a percentage of the device's memory.
func sizeOrShare(at func(*Values) *portion) field[portion] {
	return field[portion]{
		at: at, wants: "a size such as 8GiB (a bare number is bytes), a share of the device such as 50%",
		read: func(s string, _ portion) (portion, error) {
			if percent, ok := strings.CutSuffix(s, "%"); ok {
				x, err := strconv.ParseFloat(percent, 64)
				return portion{share: x}, allowIf(err == nil && x <= 100 && decimal.MatchString(percent))
			}
			n, err := units.ParseBytes(s)
			return portion{bytes: n}, err
		},
		write: func(p portion) string {
			if p.share > 0 {
				return strconv.FormatFloat(p.share, 'g', -1, 64) + "%"
			}
			return units.Exact(p.bytes)
		},
	}
}

// of returns the bytes on a device of that size, or unknown for a share of one of size 0.
func (p portion) of(total, unknown int64) int64 {
	switch {
	case p.share == 0:
		return p.bytes
	case total == 0:
		return unknown
	}
	return int64(p.share * float64(total) / 100)
}

func (v *Values) resolveShares(total int64) {
	v.Limit, v.Headroom = v.limit.of(total, math.MaxInt64), v.headroom.of(total, 0)
}

// LimitOn returns the most that may be reserved on a device of total bytes: the lower of
// memory_limit and the fraction, or math.MaxInt64 if neither is set.
func (c *Config) LimitOn(total int64) int64 {
	limit := c.Limit
	if c.Fraction < 1 {
		limit = min(limit, int64(c.Fraction*float64(total)))
	}
	if limit >= total { // the device's free memory already allows for the other allocator
		return limit
	}
	return max(limit-c.beside, 0)
}

// Beside returns c for an allocator that shares its limit with another, which has reserved so much.
func (c *Config) Beside(reserved int64) *Config {
	next := *c
	next.beside = reserved
	return &next
}

// CeilingOn returns the most that could be reserved with such a device to ourselves. It is
// negative if the headroom exceeds the device.
func (c *Config) CeilingOn(total int64) int64 {
	if c.Oversubscribe && c.Headroom == 0 {
		return c.LimitOn(total)
	}
	return min(c.LimitOn(total), total-c.Headroom)
}
