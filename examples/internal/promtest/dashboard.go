package promtest

import (
	"encoding/json"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// CheckDashboard runs every query, with the variables filled in as Grafana would.
func (s Server) CheckDashboard(t *testing.T) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text, err := os.ReadFile(monitoring + "dashboard.json")
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))

	values := map[string]string{"__rate_interval": "5m"}
	fill := func(query string) string { return os.Expand(query, func(name string) string { return values[name] }) }
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "datasource" {
			continue
		}
		parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(fill(variable.Query))
		if parts == nil {
			t.Fatalf("cannot run %s", variable.Query)
		}
		found, _, _, err := s.LabelValues(t.Context(), parts[2], parts[1:2], time.Time{}, time.Time{})
		if err != nil || len(found) != 1 {
			t.Fatalf("%s: got %v, %v", variable.Query, found, err)
		}
		values[variable.Name] = string(found[0])
	}

	ran := 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			ran++
			result := s.Vector(t, fill(target.Expr))
			if len(result) == 0 {
				t.Errorf("%s: no data from %s", panel.Title, target.Expr)
			}
			legends := map[string]bool{}
			for _, sample := range result {
				legend := target.LegendFormat
				for name, value := range sample.Metric {
					legend = strings.ReplaceAll(legend, "{{"+string(name)+"}}", string(value))
				}
				if v := float64(sample.Value); math.IsNaN(v) || v < 0 || legends[legend] || strings.Contains(legend, "{{") {
					t.Errorf("%s: %q shows %v", panel.Title, legend, sample)
				}
				legends[legend] = true
			}
		}
	}
	if all := strings.Count(string(text), `"expr"`); ran == 0 || ran != all {
		t.Errorf("ran %d of %d queries", ran, all)
	}
}
