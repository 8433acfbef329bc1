package resolver

import (
	"encoding/binary"
	"runtime"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

var longName = strings.Repeat(strings.Repeat(`\001`, 60)+".", 4)

// crowded is a reply of about 60 KB, in which each name is two bytes that point at the question's.
func crowded(kind uint16, data string) []byte {
	wire, _ := new(dns.Msg).SetQuestion(longName, dns.TypeA).Pack()
	record := binary.BigEndian.AppendUint16([]byte("\xc0\x0c"), kind)
	record = append(binary.BigEndian.AppendUint16(append(record, "\x00\x01\x00\x00\x00\x1e"...), uint16(len(data))), data...)
	count := 60_000 / len(record)
	binary.BigEndian.PutUint16(wire[6:], uint16(count))
	return append(wire, strings.Repeat(string(record), count)...)
}

func TestACrowdedReplyCostsLittle(t *testing.T) {
	for name, c := range map[string]struct {
		wire    []byte
		answers int
	}{
		"addresses":              {crowded(dns.TypeA, "\x0a\x00\x00\x01"), maxRecords},
		"aliases":                {crowded(dns.TypeCNAME, "\xc0\x0c"), maxRecords},
		"one record of pointers": {crowded(dns.TypeHIP, "\x00\x00\x00\x00"+strings.Repeat("\xc0\x0c", 29_000)), 0},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		reply, err := unpack(c.wire)
		runtime.ReadMemStats(&after)
		if cost := int(after.TotalAlloc - before.TotalAlloc); err != nil || len(reply.Answer) != c.answers || cost > 20*len(c.wire) {
			t.Errorf("%s: %v, after %d bytes for %d", name, err, cost, len(c.wire))
		}
	}
}

func FuzzUnpack(f *testing.F) {
	reply := zone{"a.test.": "60 A 10.0.0.1"}.reply
	for _, name := range []string{"a.test.", "b.test."} {
		wire, _ := reply(new(dns.Msg).SetQuestion(name, dns.TypeA)).Pack()
		for n := range len(wire) + 1 {
			f.Add(wire[:n])
		}
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, err := unpack(wire)
		var whole dns.Msg
		if whole.Unpack(wire) != nil || len(whole.Question) != 1 || err != nil || len(got.Question) == 0 {
			return
		}
		if got.Question[0] != whole.Question[0] || len(got.Answer) > len(whole.Answer) {
			t.Errorf("got %v of %v", got, &whole)
		}
	})
}
