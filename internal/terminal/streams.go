// Package terminal is how commands talk to the user: messages, tables, JSON, questions and progress.
//
// Text from a store or from a cluster is untrusted, so commands print it only through this package,
// which escapes control codes.
package terminal

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"crewmemory.dev/warm-operator/engine/wire"
)

// ErrNotInteractive is returned by a command that needs a confirmation and cannot ask for one.
var ErrNotInteractive = errors.New("standard input is not a terminal, so nobody can be asked: pass --yes")

// Streams are a program's standard streams. Results go to Out, and everything else to Err.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	// IsInteractive is true if a person can answer questions on In.
	IsInteractive bool

	// format stays empty in a program that has no --output.
	format outputFormat
}

// Standard returns the streams of this process.
func Standard() *Streams {
	return &Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, IsInteractive: Is(os.Stdin)}
}

// Is reports whether a reader or a writer is a terminal.
func Is(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// AddOutputFlag adds --output, which IsJSON and IsWide report on.
func (s *Streams) AddOutputFlag(flags *pflag.FlagSet) {
	flags.VarP(&s.format, "output", "o", "Output format: json or wide")
}

// IsJSON reports whether results are to be printed as JSON.
func (s *Streams) IsJSON() bool { return s.format == formatJSON }

// IsWide reports whether tables are to have all their columns.
func (s *Streams) IsWide() bool { return s.format == formatWide }

// Printf writes one line of the result.
func (s *Streams) Printf(format string, args ...any) error {
	_, err := fmt.Fprintln(s.Out, Escape(fmt.Sprintf(format, args...)))
	return err
}

// PrintJSON writes the result as indented JSON.
func (s *Streams) PrintJSON(value any) error {
	document, err := json.Marshal(value, wire.StoredMetadata, json.Deterministic(true), jsontext.WithIndent("    "))
	if err != nil {
		return err
	}
	_, err = s.Out.Write(append(escapeJSON(document), '\n'))
	return err
}

// Logf writes one line that is not part of the result, such as a hint or a warning.
func (s *Streams) Logf(format string, args ...any) {
	fmt.Fprintln(s.Err, Escape(fmt.Sprintf(format, args...)))
}

// Confirm asks a question, and reports whether the answer is yes. An interrupt counts as no.
func (s *Streams) Confirm(ctx context.Context, question string) bool {
	fmt.Fprint(s.Err, Escape(question), " [y/N] ")
	// A read from the terminal cannot be interrupted, so it gets a goroutine of its own.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.In).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// AddYesFlag adds --yes to a command that calls Confirm.
func AddYesFlag(flags *pflag.FlagSet, yes *bool) {
	flags.BoolVarP(yes, "yes", "y", false, "Do not ask")
}

// outputFormat is the value of --output.
type outputFormat string

const (
	formatJSON outputFormat = "json"
	formatWide outputFormat = "wide"
)

func (f *outputFormat) String() string { return string(*f) }

func (f *outputFormat) Type() string { return "string" }

func (f *outputFormat) Set(value string) error {
	*f = outputFormat(value)
	if *f != formatJSON && *f != formatWide {
		return errors.New("the formats are json and wide")
	}
	return nil
}
