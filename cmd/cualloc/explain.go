package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/tool/explain"
)

type explainCommand struct{ json bool }

func newExplainCommand() *cobra.Command {
	c := &explainCommand{}
	cmd := &cobra.Command{
		Use:   "explain [flags] [FILE]",
		Short: "Explain a pasted out-of-memory message",
		Long: `Print the cause, the figures and what can help for an out-of-memory message of
PyTorch, TensorFlow, JAX, CuPy, vLLM, Ollama, llama.cpp, ONNX Runtime, RMM, CUDA
or cualloc. A cause is named only where the message proves it.

FILE is the message, or a log that holds it. The default is standard input.`,
		Example: `  cualloc explain train.log
  python train.py 2>&1 | cualloc explain`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usageError(cmd, fmt.Errorf("explain takes at most one FILE, and got %d; a message itself goes to standard input", len(args)))
			}
			return nil
		},
		RunE: c.run,
	}
	cmd.Flags().BoolVar(&c.json, "json", false, "print the result as one line of JSON")
	return cmd
}

func (c *explainCommand) run(cmd *cobra.Command, args []string) error {
	path := "-"
	if len(args) == 1 {
		path = args[0]
	} else if isTyped(cmd) {
		cmd.PrintErrln("Paste the message, then press Enter and Ctrl-D (on Windows, Ctrl-Z and Enter).")
	}
	file, err := input.Open(path, cmd.InOrStdin())
	if err != nil && strings.Contains(strings.ToLower(path), "out of memory") {
		return usageError(cmd, errors.New("the message goes in a FILE or to standard input, not in an argument"))
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it is only read
	result, err := explain.Read(file)
	if err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	var out bytes.Buffer
	if c.json {
		err = writeASCIIJSON(&out, result)
	} else {
		describeMessages(&out, result)
	}
	if err == nil {
		_, err = out.WriteTo(cmd.OutOrStdout())
	}
	return err
}

func isTyped(cmd *cobra.Command) bool {
	file, ok := cmd.InOrStdin().(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func describeMessages(out *bytes.Buffer, result *explain.Result) {
	out.WriteString(result.Text())
	if len(result.Others) > 0 {
		fmt.Fprintf(out, "\nThat is the message on line %d, one of %d. Others that differ:\n", result.Line, result.Messages)
	}
	for _, other := range result.Others {
		fmt.Fprintf(out, "  line %d: %s\n", other.Line, other.Headline())
	}
}
