package running

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// memoryFile is the name under which a sidecar keeps its settings open. Like its
// arguments and environment, only its own user can read them, and they reach no disk.
const memoryFile = "kegress-settings"

// Settings is the flags that a sidecar has in force, by whatever source. Its files may no longer say the same.
type Settings map[string]string

// Publisher shows a process's settings to [Process.Settings]. It does nothing where the system has no means.
type Publisher struct{ file *os.File }

// Publish replaces them.
func (p *Publisher) Publish(settings Settings) {
	if next := newMemoryFile(); next != nil {
		_ = json.NewEncoder(next).Encode(settings) // a reader passes over what is not whole
		p.Close()
		p.file = next
	}
}

// Close withdraws them.
func (p *Publisher) Close() { _ = p.file.Close() }

// Settings returns nil for a process that has published none.
func (p Process) Settings() Settings {
	descriptors, _ := filepath.Glob(filepath.Dir(p.Dir) + "/fd/*")
	for _, path := range descriptors {
		if link, _ := os.Readlink(path); strings.HasPrefix(link, "/memfd:"+memoryFile) {
			var settings Settings
			if data, _ := os.ReadFile(path); json.Unmarshal(data, &settings) == nil {
				return settings
			}
		}
	}
	return nil
}
