package main

import "github.com/spf13/cobra"

func authoringCommands() []*cobra.Command { return nil }
