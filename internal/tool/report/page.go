package report

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/cualloc/cualloc/internal/units"
)

//go:embed assets
var assets embed.FS

// scripts are joined in this order, into one scope.
var scripts = []string{"shared.js", "data.js", "plot.js", "timeline.js", "lives.js", "sketch.js", "blocks.js", "map.js", "tables.js", "bookmark.js", "moments.js"}

// Page is a report, ready to write.
type Page struct {
	Name, Source string
	Figures      []figure
	Failed       bool
	Headline     string
	Findings     []string
	Advice       []string
	Departures   []string // where a replay is not the run
	Error        string
	Charted      bool
	Opening      opening
	Notes        []string
	Drawing      drawing
}

type figure struct{ Title, Value, Detail string }

// opening is the first moment shown, for a reader without scripts.
type opening struct {
	Title string
	View  view
}

// drawing is what the scripts read. assets/data.js describes it.
type drawing struct {
	Timeline  packed     `json:"timeline"`
	Stacks    packed     `json:"stacks"`
	Lives     packed     `json:"lives"`
	Moments   []moment   `json:"moments"`   // in order of time
	Landmarks []landmark `json:"landmarks"` // the page opens at the first
}

// Write writes the page as HTML.
func (p *Page) Write(w io.Writer) error {
	var err error
	join := func(names ...string) string {
		var all strings.Builder
		for _, name := range names {
			content, readErr := assets.ReadFile("assets/" + name)
			if readErr != nil {
				err = readErr
			}
			all.Write(content)
		}
		// A browser hashes the text with plain line ends, however it was checked out.
		return strings.ReplaceAll(all.String(), "\r\n", "\n")
	}
	html, style, script := join("page.html"), join("page.css"), join(scripts...)
	if err != nil {
		return err
	}
	layout, err := template.New("page").Funcs(template.FuncMap{"size": units.Format}).Parse(html)
	if err != nil {
		return err
	}
	policy := fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
		hashSource(style), hashSource(script))
	return layout.Execute(w, struct {
		*Page
		Policy string
		Style  template.CSS
		Script template.JS
	}{p, policy, template.CSS(style), template.JS(script)})
}

func hashSource(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
