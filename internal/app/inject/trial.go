package inject

import (
	"slices"

	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/config"
)

// Trials returns a container for each sidecar that f would give p. It reads that sidecar's command line with f's image,
// needs no network and no files, and exits 0 if the image takes it. had is what p was given, as far as that is known.
func (f Features) Trials(p *Pod, had Features) (trials []core.Container) {
	add := func(preset config.Preset, args []string, env []variable) {
		c := core.Container{
			Image:   f.Image,
			Command: []string{"/usr/bin/kegress", "explain", "--as=" + string(preset)},
			Args:    slices.Concat(args, []string{"--monitor-ca-path=", "ldap://trial.invalid"}),
		}
		for _, v := range env {
			c.Env = append(c.Env, core.EnvVar{Name: v.Name, Value: v.Value})
		}
		trials = append(trials, c)
	}
	given := had.arguments()
	for _, s := range p.sidecars() {
		own := slices.DeleteFunc(slices.Clone(s.args), func(arg string) bool { return arg == "run" || slices.Contains(given, arg) })
		add(s.preset, slices.Concat(own, f.arguments()), f.environment(nil))
	}
	if p.cloudController(f) >= 0 {
		add(config.Serve, cloudArguments, nil)
	}
	if f.HasProxy() && (p.IsAPIServer() || p.IsProxy()) {
		add(config.Serve, f.ProxyContainer(nil).Args, f.forProxy().environment(nil))
	}
	return trials
}
