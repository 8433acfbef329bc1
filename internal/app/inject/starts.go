package inject

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/proxy"
)

// starts remembers what wouldStart has said. Most of a fleet's sidecars have the same few command lines.
type starts struct {
	*lru.Cache[[sha256.Size]byte, error]
}

func newStarts() starts {
	cache, _ := lru.New[[sha256.Size]byte, error](4096) // it fails only for a size of 0
	return starts{cache}
}

func (s starts) check(preset config.Preset, args []string, env []variable) error {
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", preset, args, env))
	err, known := s.Get(key)
	if !known {
		err = wouldStart(preset, args, env)
		s.Add(key, err)
	}
	return err
}

// wouldStart reads a command line as the sidecar does, so that a later HyperShift's new flag keeps its own sidecar.
func wouldStart(preset config.Preset, args []string, env []variable) error {
	flags := config.New(preset).Flags()
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return fmt.Errorf("kegress has no flag %.64q", unknown.GetSpecifiedName())
	} else if err != nil || flags.NArg() > 1 || flags.NArg() == 1 && flags.Arg(0) != "run" {
		return errors.New("kegress cannot read its arguments") // which may hold a password
	}
	sources := config.Sources{Preset: preset, Parsed: flags}
	for _, v := range env {
		sources.Environ = append(sources.Environ, v.Name+"="+v.Value)
	}
	if sources.File() != "" {
		return errors.New("it has a config file, which cannot be seen from here")
	}
	options, err := sources.Load()
	if err != nil {
		return err
	}
	settings, err := options.Proxy()
	if err != nil {
		return err
	}
	dialer, err := proxy.New(settings)
	if err != nil {
		return err
	}
	return dialer.Close()
}
