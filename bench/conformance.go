package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/report"
)

// filter selects cases.
type filter struct {
	Run, Skip string
	Levels    []string
}

func (f filter) cases() (cases []conformance.Case, err error) {
	var patterns [2]*regexp.Regexp
	for i, text := range []string{f.Run, f.Skip} {
		if text == "" {
			continue
		}
		if patterns[i], err = regexp.Compile(text); err != nil {
			return nil, fmt.Errorf("--run or --skip: %w", err)
		}
	}
	levels, err := oneOf("--level", f.Levels, []conformance.Level{conformance.Standard, conformance.Contract, conformance.Choice})
	if err != nil {
		return nil, err
	}
	cases = slices.DeleteFunc(conformance.Cases(patterns[0], patterns[1]), func(c conformance.Case) bool { return !slices.Contains(levels, c.Level) })
	if len(cases) == 0 {
		return nil, errors.New("no case matches; --list shows them")
	}
	return cases, nil
}

func conformanceCommand() *cobra.Command {
	var (
		who              choice
		which            filter
		out              outputs
		list             bool
		labDir, endpoint string
	)
	cmd := &cobra.Command{
		Use: "conformance", Short: "Check a proxy against the black-box suite", Args: cobra.NoArgs,
		Long: "Check a proxy against the black-box suite. It exits 1 if a case fails.\n\n" + placeholderHelp(),
	}
	f := cmd.Flags()
	f.SortFlags = false
	who.addFlags(f)
	f.StringVar(&labDir, "lab", "", "`directory` of a running \"kegress-bench lab\", to test the proxy at --proxy")
	f.StringVar(&endpoint, "proxy", "", "loopback `host:port` of a proxy that is already running against --lab")
	f.StringVar(&which.Run, "run", "", "run only the cases whose id matches this `regexp`")
	f.StringVar(&which.Skip, "skip", "", "leave out the cases whose id matches this `regexp`")
	f.StringSliceVar(&which.Levels, "level", []string{"standard", "contract", "choice"}, "run only the cases of these levels")
	f.BoolVar(&list, "list", false, "list the cases instead of running them")
	f.BoolVarP(&out.verbose, "verbose", "v", false, "show every case, not only failures")
	f.StringVar(&out.junit, "junit", "", "also write JUnit XML to this `file`, or - for standard output")
	out.addFlags(f)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cases, err := which.cases()
		if err != nil {
			return err
		}
		if list {
			return listCases(cases)
		}
		r := report.New()
		if labDir != "" || endpoint != "" {
			if who.konnectivity != (lab.Binaries{}) {
				return errors.New(`a running lab has its Konnectivity already; give the binaries to "kegress-bench lab"`)
			}
			fronts, err := oneOf("--fronts", who.fronts, client.Fronts)
			if err != nil {
				return err
			}
			run, err := askLab(cmd.Context(), labDir, labRequest{Name: who.name(0), Proxy: endpoint, Fronts: fronts, Filter: which})
			if err != nil {
				return err
			}
			r.Conformance = append(r.Conformance, run)
		} else if r.Conformance, err = runSuite(cmd.Context(), &who, cases); err != nil {
			return err
		}
		return out.write(r, func(run conformance.Run, c conformance.Result) string { return rerun(f, run.Mode, c.ID) })
	}
	return cmd
}

func listCases(cases []conformance.Case) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, c := range cases {
		fmt.Fprintf(w, "%s\t%s\t%s\n", c.ID, c.Level, c.Reason)
	}
	return w.Flush()
}

func runSuite(ctx context.Context, who *choice, cases []conformance.Case) (runs []conformance.Run, err error) {
	subjects, err := who.subjects()
	if err != nil {
		return nil, err
	}
	defer progress("")
	for _, s := range subjects {
		for _, mode := range who.modes {
			if mode != lab.HTTPConnect && len(who.modes) > 1 && !slices.ContainsFunc(client.Fronts, func(f client.Front) bool { return s.Lacks(f, "{mode}") == "" }) {
				continue // a column of "unsupported" says nothing
			}
			done := 0
			runner := conformance.Runner{Subject: s, Mode: mode, Konnectivity: who.konnectivity, Port53: process.Isolated(), Progress: func(r conformance.Result) {
				done++
				progress(fmt.Sprintf("%s, %s: %d of %d, %s %s", s.Name, mode, done, len(cases), r.ID, r.Status))
			}}
			run, err := runner.Run(ctx, cases)
			if err != nil {
				return nil, err
			}
			runs = append(runs, run)
		}
	}
	return runs, nil
}

// rerun spells the command that runs one case again.
func rerun(flags *pflag.FlagSet, mode, id string) string {
	words := []string{os.Args[0], "conformance"}
	for _, name := range []string{"kegress", "attached", "gateway", "tls-gateway", "hypershift", "command", "name", "fronts", "konnectivity-server", "konnectivity-agent", "no-isolation", "lab", "proxy"} {
		f := flags.Lookup(name)
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if f.Changed {
				words = append(words, "--"+name+"="+value)
			}
		}
	}
	return shellLine(append(words, "--mode="+mode, "--run=^"+id+"$"))
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellLine(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !shellSafe.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
