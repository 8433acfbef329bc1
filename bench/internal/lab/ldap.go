package lab

import (
	"bufio"
	"crypto/tls"
	"net"
	"strings"

	ber "github.com/go-asn1-ber/asn1-ber"
	"github.com/go-ldap/ldap/v3"
)

// serveLDAP accepts any bind, whose DN is the token, and StartTLS. Any search
// finds one entry, which says which way the client came.
func (l *Lab) serveLDAP(conn net.Conn, way Way) { l.serveDirectory(conn, way, true) }

// StartLDAPWithoutTLS starts a directory that refuses StartTLS, for [TunnelOptions.Ports].
func (l *Lab) StartLDAPWithoutTLS() (*Server, error) {
	return l.listen("", eachConn(func(conn net.Conn) { l.serveDirectory(conn, ViaTunnel, false) }))
}

func (l *Lab) serveDirectory(conn net.Conn, way Way, startTLS bool) {
	for in := bufio.NewReader(conn); ; {
		message, err := ber.ReadPacket(in)
		if err != nil || len(message.Children) < 2 {
			return
		}
		id, op := message.Children[0], message.Children[1]
		var reply []byte
		switch {
		case op.Tag == ldap.ApplicationBindRequest && len(op.Children) > 1:
			l.Journal.add(Event{Kind: Arrival, Subject: strings.TrimPrefix(op.Children[1].Data.String(), "cn="), Way: way, Detail: "bind"})
			reply = ldapSuccess(id, ldap.ApplicationBindResponse)
		case op.Tag == ldap.ApplicationSearchRequest:
			reply = append(ldapEntry(id, "reached by "+string(way)), ldapSuccess(id, ldap.ApplicationSearchResultDone)...)
		case op.Tag == ldap.ApplicationExtendedRequest && !startTLS:
			reply = ldapResult(id, ldap.ApplicationExtendedResponse, ldap.LDAPResultProtocolError)
		case op.Tag == ldap.ApplicationExtendedRequest:
			reply = ldapSuccess(id, ldap.ApplicationExtendedResponse)
		default:
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
		if op.Tag == ldap.ApplicationExtendedRequest && startTLS {
			conn = tls.Server(conn, l.originTLS())
			in.Reset(conn)
		}
	}
}

func ldapSuccess(id *ber.Packet, kind ber.Tag) []byte {
	return ldapResult(id, kind, ldap.LDAPResultSuccess)
}

func ldapResult(id *ber.Packet, kind ber.Tag, result int) []byte {
	code := ber.NewInteger(ber.ClassUniversal, ber.TypePrimitive, ber.TagEnumerated, result, "")
	matchedDN, diagnostic := berString(""), berString("")
	return ldapMessage(id, kind, code, matchedDN, diagnostic)
}

func ldapEntry(id *ber.Packet, description string) []byte {
	values := berList(ber.ClassUniversal, ber.TagSet, berString(description))
	attribute := berList(ber.ClassUniversal, ber.TagSequence, berString("description"), values)
	return ldapMessage(id, ldap.ApplicationSearchResultEntry, berString("cn=lab"), berList(ber.ClassUniversal, ber.TagSequence, attribute))
}

func ldapMessage(id *ber.Packet, kind ber.Tag, fields ...*ber.Packet) []byte {
	return berList(ber.ClassUniversal, ber.TagSequence, id, berList(ber.ClassApplication, kind, fields...)).Bytes()
}

func berList(class ber.Class, tag ber.Tag, items ...*ber.Packet) *ber.Packet {
	list := ber.Encode(class, ber.TypeConstructed, tag, nil, "")
	for _, item := range items {
		list.AppendChild(item)
	}
	return list
}

func berString(s string) *ber.Packet {
	return ber.NewString(ber.ClassUniversal, ber.TypePrimitive, ber.TagOctetString, s, "")
}
