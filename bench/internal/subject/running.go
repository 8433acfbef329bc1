package subject

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/process"
)

// Running is a started subject.
type Running struct {
	// Endpoints has an entry for each front that it serves.
	Endpoints map[client.Front]Endpoint
}

// Endpoint is one listening process.
type Endpoint struct {
	Address, Admin string
	// Process is nil for a proxy that was already running.
	Process *process.Process
	// Argv and Env are what it was started with.
	Argv, Env []string
}

var assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// Start runs the subject's commands and waits until they listen.
func (s Subject) Start(place Place, settings Settings) (*Running, error) {
	r := &Running{Endpoints: map[client.Front]Endpoint{}}
	for _, front := range s.Fronts {
		r.Endpoints[front] = Endpoint{Address: s.Address}
	}
	if s.Gateway != "" && !strings.Contains(settings.Flags, "--konnectivity-mode=none") {
		settings.Flags = "--gateway=" + s.Gateway + " " + settings.Flags
	}
	for _, c := range s.Commands {
		e, err := c.Fill(place, settings)
		if err == nil {
			_, port, _ := strings.Cut(e.Address, ":")
			e.Process, err = process.Start(e.Argv, append([]string{"HOME=" + place.Lab.Dir}, e.Env...), place.Lab.Path("proxy-"+port+".log"), nil)
		}
		for _, front := range c.Fronts {
			r.Endpoints[front] = e
		}
		if err == nil {
			err = e.Process.Await(process.Listening("tcp", e.Address))
		}
		if err != nil {
			r.Stop()
			return nil, err
		}
	}
	return r, nil
}

// Fill returns the endpoint that c would be, not yet started.
func (c Command) Fill(place Place, settings Settings) (Endpoint, error) {
	port, err1 := process.FreePort()
	adminPort, err2 := process.FreePort()
	e := Endpoint{Address: "127.0.0.1:" + port, Admin: "127.0.0.1:" + adminPort}
	values := place.Values(settings)
	values["{port}"], values["{admin}"] = port, e.Admin
	flags := strings.Fields(settings.Flags)
	for _, w := range c.Words {
		// A case's flag replaces the preset's; a list would add to it.
		name, _, _ := strings.Cut(w, "=")
		if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, name+"=") }) {
			e.add(w, values)
		}
	}
	for _, w := range flags {
		if assignment.MatchString(w) {
			e.Env = append(e.Env, fill(w, values))
		} else {
			e.add(w, values)
		}
	}
	if len(e.Argv) == 0 {
		return e, errors.New("the command names no program")
	}
	return e, errors.Join(err1, err2)
}

func (e *Endpoint) add(word string, values map[string]string) {
	if e.Argv == nil && assignment.MatchString(word) {
		e.Env = append(e.Env, fill(word, values))
	} else {
		e.Argv = append(e.Argv, fill(word, values))
	}
}

func fill(word string, values map[string]string) string {
	return placeholder.ReplaceAllStringFunc(word, func(name string) string { return values[name] })
}

// Stop kills the subject.
func (r *Running) Stop() {
	for _, e := range r.Endpoints {
		e.Process.Kill()
	}
}
