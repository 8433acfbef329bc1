package resolver

import (
	"encoding/binary"
	"errors"

	"github.com/miekg/dns"
)

// maxRecords is as many of a reply's as are read. It leaves room for aliases before the addresses that are used.
const maxRecords = 128

var errMalformed = errors.New("it is malformed")

// unpack reads only the kinds of record that a lookup needs. Compression lets two
// bytes stand for a name, so all of a reply could take 500 times its size.
//
//	header    ID(2) FLAGS(2), and the counts(2) of questions, answers, authorities and additions
//	question  NAME TYPE(2) CLASS(2)
//	record    NAME TYPE(2) CLASS(2) TTL(4) LENGTH(2) DATA          (RFC 1035, section 4.1)
func unpack(wire []byte) (*dns.Msg, error) {
	const header = 12
	number := func(at int) int { return int(binary.BigEndian.Uint16(wire[at:])) }
	reply := new(dns.Msg)
	if len(wire) < header || number(4) != 1 {
		return reply, nil // it is for no question of ours
	}
	_, at, err := dns.UnpackDomainName(wire, header)
	if at += 4; err != nil || at > len(wire) || reply.Unpack(wire[:at]) != nil {
		return nil, errMalformed
	}
	answers := number(6)
	for i := 0; i < min(answers+number(8), maxRecords) && at < len(wire); i++ {
		start := at
		if _, at, err = dns.UnpackDomainName(wire, at); err != nil || at+10 > len(wire) {
			return nil, errMalformed
		}
		kind := uint16(number(at))
		if at += 10 + number(at+8); kind != dns.TypeA && kind != dns.TypeAAAA && kind != dns.TypeCNAME && kind != dns.TypeSOA {
			continue
		}
		rr, _, err := dns.UnpackRR(wire, start)
		switch {
		case err != nil:
			return nil, errMalformed
		case i < answers:
			reply.Answer = append(reply.Answer, rr)
		default:
			reply.Ns = append(reply.Ns, rr)
		}
	}
	return reply, nil
}
