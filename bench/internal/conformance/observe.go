package conformance

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

var adminClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}

// admin gets a path from kegress's admin address.
func (t *T) admin(path string) (status int, body string) {
	t.eventually(patience, "the admin address to answer", func() error {
		resp, err := adminClient.Get("http://" + t.proxy.Admin + path)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		data, err := io.ReadAll(resp.Body)
		status, body = resp.StatusCode, string(data)
		return err
	})
	return status, body
}

// metric returns a series' value, or -1.
func (t *T) metric(series string) float64 {
	_, text := t.admin("/metrics")
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(rest), 64)
			t.ok(err, "a number")
			return value
		}
	}
	return -1
}

// metricIs requires that a series comes to have a value.
func (t *T) metricIs(series string, want float64) {
	t.eventually(patience, fmt.Sprint(series, " to be ", want), func() error {
		if got := t.metric(series); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

type resources struct{ descriptors, goroutines int }

// baseline is the most of several samples, since a scrape's own goroutines vary.
func (t *T) baseline() (most resources) {
	for range 5 {
		now := t.resources()
		most = resources{max(most.descriptors, now.descriptors), max(most.goroutines, now.goroutines)}
	}
	return most
}

func (t *T) resources() resources {
	goroutines := t.metric("go_goroutines")
	usage, err := t.proxy.Process.Usage()
	t.ok(err, "the proxy's usage")
	return resources{usage.Descriptors, int(goroutines)}
}

// backTo requires that the proxy comes to hold no more than it did.
func (t *T) backTo(before resources) {
	t.eventually(25*time.Second, fmt.Sprintf("%+v again", before), func() error {
		if now := t.resources(); now.descriptors > before.descriptors || now.goroutines > before.goroutines {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("%+v", now)
		}
		return nil
	})
}

func (t *T) logCount(text string) int { return strings.Count(t.proxy.Process.Log(), text) }
