package process

import (
	"io"
	"sync"
	"time"
)

const (
	maxQueuedLog = 1 << 20
	// maxKeptLog is the largest buffer that is kept for the next records.
	maxKeptLog = 16 << 10
	// logDelay between writes lets a busy sidecar write many records at once.
	logDelay = 5 * time.Millisecond
)

// logQueue takes records without ever waiting for their reader, so that a
// blocked standard error cannot stop logins. Each Write is one record.
type logQueue struct {
	out io.Writer
	// dropped is told of each record that did not fit or could not be written,
	// and resumed of their number once records get through again.
	dropped func()
	resumed func(lost int)

	mu      sync.Mutex
	queued  []byte
	records int
	lost    int
	wrote   time.Time
	flushed chan struct{} // non-nil while a flush is due or under way; closed when it is over
}

func (q *logQueue) Write(record []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queued)+len(record) > maxQueuedLog {
		q.drop(1)
		return len(record), nil
	}
	q.queued, q.records = append(q.queued, record...), q.records+1
	if q.flushed == nil {
		q.flushed = make(chan struct{})
		if wait := logDelay - time.Since(q.wrote); wait > 0 {
			time.AfterFunc(wait, q.flush)
		} else {
			go q.flush() // a timer would wake a quiet process once more
		}
	}
	return len(record), nil
}

// drop runs with mu held.
func (q *logQueue) drop(n int) {
	q.lost += n
	for range n {
		q.dropped()
	}
}

func (q *logQueue) flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queued) > 0 {
		batch, records, lost := q.queued, q.records, q.lost
		q.queued, q.records = nil, 0
		q.mu.Unlock()
		_, err := q.out.Write(batch)
		if err == nil && lost > 0 {
			q.resumed(lost)
		}
		q.mu.Lock()
		if err != nil {
			q.drop(records)
		} else {
			q.lost -= lost
		}
		if q.queued == nil && cap(batch) <= maxKeptLog {
			q.queued = batch[:0]
		}
	}
	close(q.flushed)
	q.flushed, q.wrote = nil, time.Now()
}

// wait gives what is queued up to limit to be written.
func (q *logQueue) wait(limit time.Duration) {
	q.mu.Lock()
	flushed := q.flushed
	q.mu.Unlock()
	if flushed != nil {
		select {
		case <-flushed:
		case <-time.After(limit):
		}
	}
}
