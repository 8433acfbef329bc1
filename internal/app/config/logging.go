package config

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/pflag"
)

// Logging holds the flags of the log.
type Logging struct{ LogLevel, LogFormat string }

func (o *Logging) addFlags(f *pflag.FlagSet) {
	f.StringVar(&o.LogLevel, "log-level", "info", "`level`: info, warn (failed connections only) or error")
	f.StringVar(&o.LogFormat, "log-format", "json", "`format`: json or text")
}

// Logger returns a logger that writes to w.
func (o *Logging) Logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(o.LogLevel)) != nil {
		return nil, fmt.Errorf("--log-level must be info, warn or error, not %q", o.LogLevel)
	}
	switch options := (&slog.HandlerOptions{Level: level}); o.LogFormat {
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	case "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format must be json or text, not %q", o.LogFormat)
}
