// Package promtest runs a real Prometheus against an example, with the alerts and the dashboard of
// monitoring/. It is for tests in the folders of examples/.
package promtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
)

// Server is a real Prometheus that runs for one test.
type Server struct{ v1.API }

const monitoring = "../../monitoring/"

const promConfig = `
global: {evaluation_interval: 200ms}
rule_files: [%q]
scrape_configs:
  - job_name: example
    scrape_interval: 200ms
    static_configs: [{targets: [%q]}]
`

var listeningOn = regexp.MustCompile(`"Listening on".* address=(127\.0\.0\.1:[1-9]\d*)\s`)

// Start scrapes target, a host and port, five times a second until the test ends.
func Start(t *testing.T, program, target string) Server {
	dir := t.TempDir()
	rules, err := filepath.Abs(monitoring + "alerts.yml")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), fmt.Appendf(nil, promConfig, rules, target), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	logged := func() []byte {
		text, err := os.ReadFile(log.Name())
		must(t, err)
		return text
	}
	cmd := exec.CommandContext(t.Context(), program,
		"--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	cmd.Dir, cmd.Stderr = dir, log
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // it was killed as the test ended
		if t.Failed() {
			t.Logf("Prometheus logged:\n%s", logged())
		}
		must(t, log.Close())
	})

	eventually(t, "Prometheus listens", func() bool { return listeningOn.Match(logged()) })
	client, err := api.NewClient(api.Config{Address: "http://" + string(listeningOn.FindSubmatch(logged())[1])})
	must(t, err)
	server := Server{v1.NewAPI(client)}
	eventually(t, "Prometheus is ready", func() bool {
		_, err := server.Config(t.Context())
		return err == nil
	})
	return server
}

// Vector returns the present result of expr.
func (s Server) Vector(t *testing.T, expr string) model.Vector {
	t.Helper()
	result, _, _, err := s.Query(t.Context(), expr, time.Time{})
	if err != nil {
		t.Fatalf("%s: %v", expr, err)
	}
	return result.(model.Vector)
}

// Await waits until expr has a result.
func (s Server) Await(t *testing.T, expr string) {
	t.Helper()
	eventually(t, expr, func() bool { return len(s.Vector(t, expr)) > 0 })
}

// AwaitScrape waits for a scrape that begins after the call.
func (s Server) AwaitScrape(t *testing.T) {
	t.Helper()
	s.Await(t, fmt.Sprintf("timestamp(cualloc_device_info) > %.3f", float64(time.Now().UnixMilli())/1000+0.01))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until: %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
