package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kegress/kegress/internal/app/inject"
)

type options struct {
	kubeconfig, context, selector, output string
	all, dryRun, allowDowntime, problems  bool
	maxWave                               int
	timeout                               time.Duration
}

// Commands returns status, rollout, rollback and release.
func Commands() []*cobra.Command {
	o := new(options)
	status := o.command("status", "Show which pods of each control plane run kegress", showStatus)
	status.Flags().StringVarP(&o.output, "output", "o", "table", "`format`: table or json")
	status.Flags().BoolVar(&o.problems, "problems", false, "list only the control planes that are not as declared, and exit 1 if there are any")

	rollout := o.command("rollout", "Enrol control planes and renew their pods now, in waves; put back one that kegress breaks, and stop",
		change{do: (*run).rollOut, rights: RightsToRollOut, forward: true}.run)
	rollback := o.command("rollback", "Give control planes HyperShift's sidecars again", change{do: (*run).rollBack, rights: rightsToGoBack}.run)
	release := o.command("release", "Let the controller take control planes again that were put back or rolled back",
		change{do: (*run).release, rights: []string{"get namespaces", "patch namespaces"}}.run)
	for _, cmd := range []*cobra.Command{rollout, rollback, release} {
		cmd.Flags().BoolVar(&o.all, "all", false, "take every hosted control plane")
	}
	for _, cmd := range []*cobra.Command{rollout, rollback} {
		flags := cmd.Flags()
		flags.BoolVar(&o.dryRun, "dry-run", false, "show what would be done, and change nothing")
		flags.IntVar(&o.maxWave, "max-wave", inject.DefaultPace.MaxWave, "most control planes at once; a rollout starts with one, and doubles that")
		flags.DurationVar(&o.timeout, "timeout", inject.DefaultPace.Timeout, "how long one pod may take to be evicted, and its successor to be ready")
		flags.BoolVar(&o.allowDowntime, "allow-downtime", false, "delete a pod whose disruption budget never allows an eviction, as with one replica")
	}
	return []*cobra.Command{status, rollout, rollback, release}
}

func (o *options) command(name, short string, do func(context.Context, *run, *cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: name + " [NAMESPACE...]", Short: short, RunE: func(cmd *cobra.Command, names []string) error {
		if err := o.check(cmd, names); err != nil {
			return err
		}
		config, err := LoadConfig(o.kubeconfig, o.context)
		if err != nil {
			return err
		}
		r := &run{options: o, out: cmd.OutOrStdout()}
		r.Fleet, err = Open(config, func(_ context.Context, namespace string, notice Notice) { r.say(namespace, notice.Text) })
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		return do(ctx, r, cmd, names)
	}}
	cmd.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "`file` for the management cluster; as for kubectl if empty")
	cmd.Flags().StringVar(&o.context, "context", "", "the kubeconfig's `context`; its current one if empty")
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "`labels` of the control planes' namespaces")
	return cmd
}

func (o *options) check(cmd *cobra.Command, names []string) error {
	_, err := labels.Parse(o.selector)
	unchosen := len(names) == 0 && o.selector == "" && !o.all && cmd.Flags().Lookup("all") != nil
	switch {
	case err != nil:
		return fmt.Errorf("--selector: %w", err)
	case cmd.Flags().Changed("selector") && o.selector == "":
		return errors.New("--selector is empty")
	case unchosen, len(names) > 0 && (o.selector != "" || o.all):
		return errors.New("give namespaces, or --selector, or --all")
	case o.maxWave < 1 || o.timeout <= 0:
		return errors.New("--max-wave and --timeout must be more than zero")
	case o.output != "table" && o.output != "json":
		return errors.New("--output must be table or json")
	}
	return nil
}

// change is a command that does something to each control plane.
type change struct {
	do     func(r *run, ctx context.Context, namespace *core.Namespace, named bool) Result
	rights []string
	// forward needs the webhook. The way back must be open when that is broken or gone.
	forward bool
}

func (c change) run(ctx context.Context, r *run, cmd *cobra.Command, names []string) error {
	if err := persist(ctx, func() error { return r.Require(ctx, c.rights...) }); err != nil {
		return err
	}
	declared, err := r.readDeclared(ctx)
	if err != nil && c.forward {
		return err
	} else if err != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", err)
	}
	namespaces, err := r.namespaces(ctx, names)
	if err != nil {
		return err
	}
	err = r.inWaves(ctx, namespaces, c.forward, func(n *core.Namespace) Result { return c.do(r, ctx, n, len(names) > 0) })
	if declared != nil && !r.dryRun && ctx.Err() == nil {
		// One who may not list them has stored none.
		if err := r.RemoveUnusedSecrets(ctx, declared); err != nil && !apierrors.IsForbidden(err) {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning: the Secrets of earlier rollouts were not removed:", err)
		}
	}
	return err
}

func (r *run) readDeclared(ctx context.Context) (declared *Declaration, _ error) {
	err := persist(ctx, func() (err error) {
		declared, err = r.Declared(ctx)
		return err
	})
	return declared, err
}

// namespaces returns those that are named, or else the control planes of the selector, in order.
func (r *run) namespaces(ctx context.Context, names []string) (all []core.Namespace, err error) {
	selector := strings.TrimSuffix(ControlPlaneLabel+"=true,"+r.selector, ",")
	err = persist(ctx, func() error {
		all = nil
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			var namespace core.Namespace
			if err := r.Get().Resource("namespaces").Name(name).Do(ctx).Into(&namespace); apierrors.IsNotFound(err) {
				return refusal{err}
			} else if err != nil {
				return err
			}
			all = append(all, namespace)
		}
		if len(names) > 0 {
			return nil
		}
		return eachPage(ctx, r.api, namespacesPath, selector, func(page *core.NamespaceList) { all = append(all, page.Items...) })
	})
	all = slices.DeleteFunc(all, func(n core.Namespace) bool { return n.DeletionTimestamp != nil })
	if err == nil && len(all) == 0 {
		err = fmt.Errorf("no namespace matches %s", cmp.Or(strings.Join(names, ", "), selector))
	}
	return all, err
}
