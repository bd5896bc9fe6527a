package cli

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentd/agentd/internal/git/scratch"
	"github.com/agentd/agentd/internal/workspace/patch"
)

func diffCommand() *cobra.Command {
	var stat, asJSON bool
	cmd := &cobra.Command{
		Use: "diff [SANDBOX]", Short: "Show what a draft holds, or what changed since a checkpoint",
		Long: `Show a sandbox's changes to its workspace: on a terminal in colour and through $PAGER, and otherwise
as a patch that git apply takes. Commits are listed, and large changes summed up. Without SANDBOX,
your last one in this workspace is meant. The status is 1 if that has no draft and no checkpoint.`,
		Example: "  agentctl diff\n  agentctl diff --stat build\n  agentctl diff >work.patch",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: completeChanges,
		RunE: func(_ *cobra.Command, args []string) error {
			onTerminal := term.IsTerminal(int(os.Stdout.Fd()))
			use := patch.ToApply
			switch {
			case stat || asJSON:
				use = patch.ToCount
			case onTerminal:
				use = patch.ToRead
			}
			p, err := makePatch(args, use)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printPatchJSON(p)
			case len(p.Files) == 0 && len(p.Refs) == 0 && len(p.Notes) == 0:
				say("no file has changed")
				return nil
			case !onTerminal:
				return printPatch(os.Stdout, p, use, false)
			}
			colour := os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			return page(func(out io.Writer) error { return printPatch(out, p, use, colour) })
		},
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print a line for each file, and not its content")
	cmd.Flags().BoolVar(&asJSON, "json", false, jsonUsage)
	return cmd
}

// makePatch lets go of the record before a pager is started, which can stay open for long.
func makePatch(args []string, use patch.Use) (*patch.Patch, error) {
	k, err := openNamed(args)
	if err != nil {
		return nil, err
	}
	defer k.close()
	list, err := k.sureSteps()
	if err != nil {
		return nil, err
	}
	return patch.Make(k.Record, list, use, k.progress.show)
}

func printPatch(out io.Writer, p *patch.Patch, use patch.Use, colour bool) error {
	printer := patch.NewPrinter(out, colour)
	switch use {
	case patch.ToCount:
		return printer.Stat(p)
	case patch.ToRead:
		return printer.Readable(p)
	}
	if p.Incomplete {
		defer say("the patch leaves out some changes, which its first lines name")
	}
	return printer.Exact(p)
}

func printPatchJSON(p *patch.Patch) error {
	for _, ref := range p.Refs {
		if err := printEscapedJSON(ref); err != nil {
			return err
		}
	}
	for _, file := range p.Files {
		if err := printEscapedJSON(file); err != nil {
			return err
		}
	}
	return nil
}

// page sends what write prints through $PAGER, or else the system's less.
func page(write func(io.Writer) error) error {
	line, chosen := os.LookupEnv("PAGER")
	if !chosen {
		line = scratch.Program("less")
	}
	if line == "" {
		return write(os.Stdout)
	}
	pager := exec.Command("/bin/sh", "-c", line)
	pager.Stdout, pager.Stderr = os.Stdout, os.Stderr
	if _, set := os.LookupEnv("LESS"); !set { // as git does: show colours, and leave at once if it all fits
		pager.Env = append(os.Environ(), "LESS=FRX")
	}
	in, err := pager.StdinPipe()
	if err == nil {
		err = pager.Start()
	}
	if err != nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is the pager's
	err = write(in)
	in.Close()
	if errors.Is(err, syscall.EPIPE) { // the reader has seen enough
		err = nil
	}
	if failed := pager.Wait(); failed != nil {
		return errors.New("the pager " + line + " failed: " + failed.Error() + "; check $PAGER")
	}
	return err
}
