package bench

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/report"
	"github.com/kegress/kegress/bench/internal/subject"
)

func loadCommand() *cobra.Command {
	var (
		who                choice
		o                  load.Options
		out                outputs
		routes, references []string
	)
	cmd := &cobra.Command{
		Use: "load", Short: "Measure proxies against each other and two references", Args: cobra.NoArgs,
		Long: "Measure proxies against each other and two references. All load goes to the lab.\n\n" + placeholderHelp(),
	}
	f := cmd.Flags()
	f.SortFlags = false
	who.addFlags(f)
	f.StringSliceVar(&references, "reference", []string{load.Bare, "plain"}, "the built-in references to measure too, or none")
	f.StringSliceVar(&o.Scenarios, "scenario", slices.DeleteFunc(load.Scenarios(), func(name string) bool { return slices.Contains(load.Long, name) }),
		"what to measure; also "+strings.Join(load.Long, ", ")+", whose turns are long")
	f.StringSliceVar(&routes, "route", []string{"tunnel", "tunnel-proxy", "mgmt-proxy", "direct"}, "on which routes")
	f.IntVar(&o.Rounds, "rounds", 3, "rounds, in each of which every contender has a turn (at most 100)")
	f.DurationVar(&o.Duration, "duration", time.Second, "length of a timed turn (at most 1m); p99 takes 100 connections, p99.9 takes 1000")
	f.DurationVar(&o.RTT, "rtt", 0, "round-trip time to add between server and agent (at most 1s)")
	f.IntVar(&o.Rate, "rate", 200, "connections a second in the rate scenario (at most 10000)")
	f.IntVar(&o.Clients, "clients", 16, "concurrent clients (at most 1000)")
	f.IntVar(&o.Idle, "idle", 500, "connections held in the idle scenario (at most 16000)")
	f.IntVar(&o.NoProxyEntries, "no-proxy-entries", 0, "entries to add to NO_PROXY (at most 12000)")
	f.IntVar(&o.MemoryLimit, "memory-limit", 0, "run each kegress in a cgroup of so many `MiB`, and its gateways in deploy/'s limit; it takes root")
	out.addFlags(f)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		within := func(n, least, most int) bool { return least <= n && n <= most }
		if !within(o.Rounds, 1, 100) || !within(o.Rate, 1, 10000) || !within(o.Clients, 1, 1000) || !within(o.Idle, 1, 16000) ||
			!within(o.NoProxyEntries, 0, 12000) || o.Duration <= 0 || o.Duration > time.Minute || o.MemoryLimit < 0 || o.RTT < 0 || o.RTT > time.Second {
			return errors.New("a count or time is out of its range; --help gives the limits")
		}
		if o.Routes, err = oneOf("--route", routes, load.Routes); err != nil {
			return err
		}
		if _, err = oneOf("--reference", references, []string{load.Bare, "plain", "none"}); err != nil {
			return err
		}
		if _, err = oneOf("--scenario", o.Scenarios, load.Scenarios()); err != nil {
			return err
		}
		if o.Subjects, err = who.subjects(); err != nil {
			return err
		}
		if slices.Contains(references, "plain") {
			plain, err := subject.Plain()
			if err != nil {
				return err
			}
			o.Subjects = append(o.Subjects, plain)
		}
		o.Bare, o.Modes, o.Port53, o.Progress = slices.Contains(references, load.Bare), who.modes, process.Isolated(), progress
		o.LoginFailed = func(contender string, err error) { fmt.Fprintf(os.Stderr, "%s lost a login: %v\n", contender, err) }
		o.Konnectivity = who.konnectivity
		r := report.New()
		r.Load, err = load.Run(cmd.Context(), o)
		if progress(""); err != nil {
			return err
		}
		if len(r.Load.Series)+len(r.Load.Failures) == 0 {
			return errors.New("no contender can run those scenarios on those routes")
		}
		return out.write(r, nil)
	}
	return cmd
}
