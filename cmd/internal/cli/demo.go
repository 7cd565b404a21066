package cli

import (
	"github.com/spf13/cobra"

	"github.com/drover-lb/drover/cmd/internal/demo"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch drover handle failing nodes, on loopback",
		Long: `Start three stand-in nodes and the real proxy on loopback, hold websockets, fail a node,
and print what is seen. It then stays up, with URLs and commands to try. It needs no root
and no network, and leaves nothing behind.`,
		Example: "  drover demo\n  drover demo --once",
		Args:    cobra.NoArgs,
	}
	once := cmd.Flags().Bool("once", false, "exit at the end of the story")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, release := stopContext(cmd.Context())
		defer release()
		return demo.Run(ctx, cmd.OutOrStdout(), cmd.Root().Version, *once)
	}
	return cmd
}
