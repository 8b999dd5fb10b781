//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cualloc/cualloc/cudaext"
)

// card is what the run was on.
type card struct {
	Name       string `json:"card"`
	TotalBytes int64  `json:"total_bytes"`
	Driver     string `json:"driver"`
	Mock       bool   `json:"mock"`
}

// printCard is prove -describe.
func printCard() error {
	dev, err := cudaext.Open(0)
	if err != nil {
		return err
	}
	info := dev.Info()
	cuda := fmt.Sprintf("CUDA %d.%d", info.DriverVersion/1000, info.DriverVersion%1000/10)
	c := card{info.Name, info.TotalBytes, cuda, strings.HasPrefix(info.Name, "Mock GPU")}
	return errors.Join(json.NewEncoder(os.Stdout).Encode(c), dev.Close())
}

func (m *machine) describe(ctx context.Context, self string) (card, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cards, err := records[card](ctx, m, command{args: []string{self, "-describe"}})
	if err != nil {
		return card{}, err
	}
	c := cards[0]
	if !c.Mock { // the driver's own calls give only its version of CUDA
		out, err := m.run(ctx, command{args: []string{"nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"}})
		if releases := strings.Fields(out); err == nil && len(releases) > 0 {
			c.Driver = releases[0] + ", " + c.Driver
		}
	}
	return c, nil
}
