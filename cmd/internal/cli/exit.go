package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/drover-lb/drover/cmd/internal/table"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// errSilent ends a command with status 1 when it has already said all there is to say.
var errSilent = errors.New("failed")

// A usageError is a mistake in the command line, and ends it with status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// watchBeginning reports whether any command under root has begun its work. An error
// before that is about a verb, a flag or an argument, and cobra gives those no type.
func watchBeginning(root *cobra.Command) *bool {
	began := new(bool)
	for _, cmd := range root.Commands() {
		for _, each := range append([]*cobra.Command{cmd}, cmd.Commands()...) {
			if run := each.RunE; run != nil {
				each.RunE = func(cmd *cobra.Command, args []string) error {
					*began = true
					return run(cmd, args)
				}
			}
		}
	}
	return began
}

// exitStatus prints cmd's error, if it has one, and chooses the status.
func exitStatus(cmd *cobra.Command, err error) int {
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errSilent):
		return exitFailed
	}
	fmt.Fprintln(cmd.ErrOrStderr(), table.VisibleLines(err.Error()))
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(cmd.ErrOrStderr(), "See \"%s --help\".\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}
