package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/drover-lb/drover/config"
	"github.com/drover-lb/drover/tls/certs"
)

func caCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Print the internal CA's root certificate",
		Long: `Print the root certificate, as PEM, that clients of "tls: internal" hosts must trust.
If there is no root yet it is made, so Rancher can be given it before drover first runs.`,
		Example: `  drover ca > cacerts.pem
  kubectl -n cattle-system create secret generic tls-ca --from-file=cacerts.pem`,
		Args: cobra.NoArgs,
	}
	where := locatorFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		root, dir, err := findRoot(cmd, where)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "the root of the internal CA in", dir)
		_, err = cmd.OutOrStdout().Write(root)
		return err
	}
	return cmd
}

// findRoot makes a root only where the running drover will find it. Agents that pinned another would be cut off.
func findRoot(cmd *cobra.Command, where *locator) (root []byte, dir string, err error) {
	dirs, err := where.stateDirs(cmd)
	if err != nil {
		return nil, "", err
	}
	var unreadable error
	for _, dir = range dirs {
		if root, err = certs.StoredRoot(dir); err == nil {
			break
		} else if !errors.Is(err, fs.ErrNotExist) {
			unreadable = cmp.Or(unreadable, err)
		}
	}
	if root == nil && unreadable != nil {
		return nil, "", unreadable
	}
	cfg, err := rootConfig(cmd, where, dirs[0])
	if root != nil && (err != nil || cfg.StateDir != dir) {
		return root, dir, nil
	} else if err != nil {
		return nil, "", err
	}
	root, err = certs.Root(cmd.Context(), cfg) // shared storage has the last word
	return root, cfg.StateDir, err
}

// rootConfig loads the file, if this user may write to its state folder without locking drover out.
func rootConfig(cmd *cobra.Command, where *locator, dir string) (*config.Config, error) {
	if _, err := os.Stat(*where.file); err != nil || cmd.Flags().Changed("state-dir") {
		return nil, fmt.Errorf("there is no internal CA in %s\n  fix: start drover with a \"tls: internal\" route, or give its configuration with -c to have the CA made now", dir)
	}
	cfg, err := config.Load(*where.file)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(cfg.StateDir); err == nil {
		if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
			return nil, fmt.Errorf("there is no internal CA in %s yet, and the folder is another user's\n  fix: run this as that user: sudo -u '#%d' drover ca", cfg.StateDir, owner)
		}
	}
	return cfg, nil
}
