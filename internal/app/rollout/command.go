// Package rollout is the operator's side of the webhook: it shows which pods run kegress, and renews them, control plane by control plane.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
)

type options struct {
	kubeconfig, context, selector, output string
	all, dryRun                           bool
	maxWave                               int
	timeout                               time.Duration
}

// Commands returns status, rollout and rollback.
func Commands() []*cobra.Command {
	o := new(options)
	status := o.command("status", "Show which pods of each control plane run kegress", o.status)
	status.Flags().StringVarP(&o.output, "output", "o", "table", "`format`: table or json")
	rollout := o.command("rollout", "Enrol control planes and renew their pods, in waves; stop at the first that fails, and put it back", o.change(true))
	rollback := o.command("rollback", "Give control planes HyperShift's sidecars again", o.change(false))
	for _, cmd := range []*cobra.Command{rollout, rollback} {
		cmd.Flags().BoolVar(&o.all, "all", false, "take every hosted control plane")
		cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show what would be done, and change nothing")
		cmd.Flags().IntVar(&o.maxWave, "max-wave", 16, "most control planes at once; a rollout starts with one, and doubles that")
		cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long one pod may take to be evicted, and its successor to be ready")
	}
	return []*cobra.Command{status, rollout, rollback}
}

func (o *options) command(name, short string, run func(context.Context, *cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [NAMESPACE...]", Short: short, RunE: func(cmd *cobra.Command, names []string) error {
		if _, err := labels.Parse(o.selector); err != nil {
			return fmt.Errorf("--selector: %w", err)
		} else if cmd.Flags().Changed("selector") && o.selector == "" {
			return errors.New("--selector is empty")
		} else if len(names) > 0 && (o.selector != "" || o.all) {
			return errors.New("give namespaces, or --selector, or --all")
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return run(ctx, cmd, names)
	}}
	cmd.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "`file` for the management cluster; as for kubectl if empty")
	cmd.Flags().StringVar(&o.context, "context", "", "the kubeconfig's `context`; its current one if empty")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "`labels` of the control planes' namespaces")
	return cmd
}

// planes narrows the selector to hosted control planes.
func (o *options) planes() string {
	if o.selector == "" {
		return controlPlane + "=true"
	}
	return controlPlane + "=true," + o.selector
}

func (o *options) open(ctx context.Context, rights ...string) (*fleet, error) {
	a, err := connect(o.kubeconfig, o.context)
	if err != nil {
		return nil, err
	}
	f := &fleet{api: a}
	if err := a.require(ctx, rights...); err != nil {
		return nil, err
	}
	return f, f.readWebhook(ctx)
}

func (o *options) status(ctx context.Context, cmd *cobra.Command, names []string) error {
	if o.output != "table" && o.output != "json" {
		return errors.New("--output must be table or json")
	}
	f, err := o.open(ctx)
	if err != nil {
		return err
	}
	planes, err := f.status(ctx, o.planes(), names)
	if err != nil {
		return err
	} else if o.output == "json" {
		return printJSON(cmd.OutOrStdout(), planes)
	}
	return printTable(cmd.OutOrStdout(), planes, len(names) > 0)
}

func (o *options) change(forward bool) func(context.Context, *cobra.Command, []string) error {
	return func(ctx context.Context, cmd *cobra.Command, names []string) error {
		if len(names) == 0 && o.selector == "" && !o.all {
			return errors.New("give namespaces, or --selector, or --all")
		} else if o.maxWave < 1 || o.timeout <= 0 {
			return errors.New("--max-wave and --timeout must be more than zero")
		}
		rights := []string{"list pods", "list policy:poddisruptionbudgets", "get namespaces", "patch namespaces", "create pods/eviction"}
		if forward {
			rights = append(rights, "create pods", "get pods", "delete pods", "create pods/exec")
		}
		f, err := o.open(ctx, rights...)
		if err != nil && !forward && f != nil { // the way back must be open when the webhook is broken or gone
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", err)
			err = f.withoutSettings()
		}
		if err != nil {
			return err
		}
		namespaces, err := f.namespaces(ctx, o.planes(), names)
		if err != nil {
			return err
		}
		r := &run{fleet: f, options: o, out: cmd.OutOrStdout()}
		if forward {
			return r.rollOut(ctx, namespaces, len(names) > 0)
		}
		return r.rollBack(ctx, namespaces)
	}
}
