package dialer

// Config returns the settings in force: New's, with what the last good reload changed.
func (d *Dialer) Config() Config {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.config
}
