package main

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/text"
)

func warnOfFile(cmd *cobra.Command, path string, warnings []string) {
	for _, warning := range warnings {
		slog.New(warningHandler{out: cmd.ErrOrStderr()}).Warn(warning, "file", path)
	}
}

// warningHandler prints the allocator's warnings as plain lines, without the
// time and level of a log.
type warningHandler struct {
	out   io.Writer
	attrs []slog.Attr
}

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}

func (h warningHandler) Handle(_ context.Context, r slog.Record) error {
	line := strings.TrimPrefix(r.Message, prefix)
	r = r.Clone()
	r.AddAttrs(h.attrs...)
	var details []string
	for attr := range r.Attrs {
		if attr.Key == "source" && attr.Value.String() == settings.SourceCode {
			attr.Value = slog.StringValue("--conf")
		}
		// The message begins with the key. A diagnosis is of one moment, and the answer covers the whole file.
		if attr.Key != "key" && attr.Key != "diagnosis" {
			details = append(details, attr.String())
		}
	}
	if len(details) > 0 {
		line = strings.Join(details, " ") + ": " + line
	}
	_, err := io.WriteString(h.out, prefix+"warning: "+text.Printable(line)+"\n")
	return err
}

func (h warningHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningHandler{h.out, slices.Concat(h.attrs, attrs)}
}

func (h warningHandler) WithGroup(string) slog.Handler { return h }
