package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kegress/kegress/internal/app/inject"
)

// plane is one control plane's status.
type plane struct {
	Namespace string `json:"namespace"`
	Enrolled  bool   `json:"enrolled"`
	// Image and Settings are what its pods should have.
	Image    string   `json:"image"`
	Settings []string `json:"settings"`
	// Problem is one of the namespace itself.
	Problem string `json:"problem,omitempty"`
	Pods    []pod  `json:"pods"`

	want inject.Features
}

// status lists all pods at once, unless namespaces are named. It then reads their sidecars' logs too.
func (f *fleet) status(ctx context.Context, selector string, names []string) ([]*plane, error) {
	namespaces, err := f.namespaces(ctx, selector, names)
	if err != nil {
		return nil, err
	}
	planes, byName, paths := []*plane{}, map[string]*plane{}, []string{"/api/v1/pods"}
	if len(names) > 0 {
		paths = nil
	}
	for _, n := range namespaces {
		p := &plane{Namespace: n.Name, Enrolled: f.policy.Matches(labels.Set(n.Labels)), Pods: []pod{}}
		if p.want, err = f.settings.Wanted(n.Name, n.Annotations); err != nil {
			p.Problem, p.want = err.Error(), f.settings.All
		} else if _, unfinished := n.Annotations[undoAnnotation]; unfinished {
			p.Problem = "a rollout is under way here, or was interrupted"
		}
		p.Image, p.Settings = p.want.Image, append([]string{}, p.want.Names()...)
		if planes, byName[n.Name] = append(planes, p), p; len(names) > 0 {
			paths = append(paths, podsOf(n.Name))
		}
	}
	for _, path := range paths {
		if err := eachPage(ctx, f.api, path, "", func(page *core.PodList) {
			for i := range page.Items {
				if item := &page.Items[i]; byName[item.Namespace] != nil && concerns(item) {
					f.add(ctx, byName[item.Namespace], item, len(names) > 0)
				}
			}
		}); err != nil {
			return nil, err
		}
	}
	return planes, nil
}

func (f *fleet) add(ctx context.Context, p *plane, item *core.Pod, readLog bool) {
	j := f.judge(item, p.want)
	switch {
	case j.State == "":
		return
	case !p.Enrolled && j.State == hypershift:
		j.Why = "its namespace is not enrolled"
	case !p.Enrolled:
		j.State, j.Why = stale, cmp.Or(stuck(item), "its namespace is no longer enrolled")
	}
	if j.Gateway != "" && readLog {
		j.GatewayInUse = f.usesGateway(ctx, item, j.sidecar)
	}
	p.Pods = append(p.Pods, j)
}

var gatewayNews = regexp.MustCompile(`new streams use the gateway|"carrier":"gateway"|the gateway cannot be used|"carrier":"konnectivity"`)

// usesGateway goes by the last record that tells. It returns nil if none does.
func (f *fleet) usesGateway(ctx context.Context, p *core.Pod, container string) *bool {
	log, _ := f.Get().AbsPath(podsOf(p.Namespace), p.Name, "log").SetHeader("Accept", "*/*").
		Param("container", container).Param("tailLines", "200").Param("limitBytes", fmt.Sprint(maxOutput)).DoRaw(ctx)
	news := gatewayNews.FindAllString(string(log), -1)
	if len(news) == 0 {
		return nil
	}
	return new(strings.HasSuffix(strings.TrimSuffix(news[len(news)-1], `"`), "gateway"))
}

func (p pod) gateway() string {
	if p.GatewayInUse == nil {
		return p.Gateway
	}
	return p.Gateway + map[bool]string{true: " (in use)", false: " (not in use)"}[*p.GatewayInUse]
}

func printJSON(out io.Writer, planes []*plane) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(planes)
}

// printTable has a row for each control plane, and one for each pod if asked.
func printTable(out io.Writer, planes []*plane, withPods bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(oneLine(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row("NAMESPACE", "ENROLLED", "CURRENT", "STALE", "HYPERSHIFT", "IMAGE", "SETTINGS", "GATEWAY", "WHY")
	for _, p := range planes {
		count, why := map[string]int{}, p.Problem
		var images, gateways []string
		for _, pod := range p.Pods {
			count[pod.State]++
			images, gateways, why = append(images, pod.Image), append(gateways, pod.gateway()), cmp.Or(why, pod.Why)
		}
		row(p.Namespace, map[bool]string{true: "yes", false: "no"}[p.Enrolled], fmt.Sprint(count[current]), fmt.Sprint(count[stale]), fmt.Sprint(count[hypershift]),
			distinct(images), strings.Join(p.Settings, ","), distinct(gateways), why)
	}
	if withPods {
		fmt.Fprintln(table)
		row("POD", "STATE", "READY", "IMAGE", "GATEWAY", "WHY")
		for _, p := range planes {
			for _, pod := range p.Pods {
				row(p.Namespace+"/"+pod.Name, pod.State, fmt.Sprint(pod.Ready), pod.Image, pod.gateway(), pod.Why)
			}
		}
	}
	return table.Flush()
}

func distinct(items []string) string {
	return strings.TrimPrefix(strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ","), ",")
}

// oneLine keeps a pod's text from moving the terminal's cursor.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }), " ")
}
