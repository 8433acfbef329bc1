package bench

import (
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/report"
)

// outputs is where a run's results go.
type outputs struct {
	json, html, junit string
	verbose           bool
}

func (o *outputs) addFlags(f *pflag.FlagSet) {
	f.StringVar(&o.json, "json", "", "also write JSON to this `file`, or - for standard output")
	f.StringVar(&o.html, "html", "", "also write a page to this `file`, or - for standard output")
}

func (o *outputs) write(r *report.Report, rerun func(conformance.Run, conformance.Result) string) error {
	text := os.Stdout
	if o.json == "-" || o.html == "-" || o.junit == "-" {
		text = os.Stderr
	}
	err := errors.Join(
		r.WriteText(text, rerun, o.verbose), save(o.json, r.WriteJSON), save(o.junit, r.WriteJUnit),
		save(o.html, func(w io.Writer) error { return report.WriteHTML(w, r) }),
	)
	if err == nil && r.Failed() {
		return exitCode(1)
	}
	return err
}

func readAll(paths []string) ([]*report.Report, error) {
	reports := make([]*report.Report, len(paths))
	for i, path := range paths {
		var err error
		if reports[i], err = report.Read(path); err != nil {
			return nil, err
		}
	}
	return reports, nil
}

func compareCommand() *cobra.Command {
	return &cobra.Command{
		Use: "compare A.json B.json", Short: "Show how two saved runs differ", Args: cobra.ExactArgs(2),
		Long: "Show how two saved runs differ. It exits 1 if a case fails in B that did not in A.",
		RunE: func(_ *cobra.Command, args []string) error {
			reports, err := readAll(args)
			if err != nil {
				return err
			}
			regressed, err := report.Compare(os.Stdout, reports[0], reports[1])
			if regressed {
				return exitCode(1)
			}
			return err
		},
	}
}

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "report FILE.json...", Short: "Make one page of saved runs", Args: cobra.MinimumNArgs(1)}
	output := cmd.Flags().StringP("output", "o", "-", "`file` to write")
	chart := cmd.Flags().String("chart", "", "write only the chart with this `title`, as SVG")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		reports, err := readAll(args)
		if err != nil {
			return err
		}
		return save(*output, func(w io.Writer) error {
			if *chart != "" {
				return report.WriteChart(w, *chart, reports...)
			}
			return report.WriteHTML(w, reports...)
		})
	}
	return cmd
}
