package gossip

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// answerDNS knows two SRV records, and gives every host the address 127.0.0.9.
func answerDNS(t *testing.T, conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	var m dnsmessage.Message
	query := make([]byte, size)
	_, err := io.ReadFull(conn, query)
	if !assert.NoError(t, errors.Join(err, m.Unpack(query))) {
		return
	}
	add := func(body dnsmessage.ResourceBody) {
		m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: m.Questions[0].Name, Class: dnsmessage.ClassINET}, Body: body})
	}
	if m.Response, m.Authoritative = true, true; m.Questions[0].Type == dnsmessage.TypeSRV {
		add(&dnsmessage.SRVResource{Port: 7001, Target: dnsmessage.MustNewName("a.example.test.")})
		add(&dnsmessage.SRVResource{Port: 7002, Target: dnsmessage.MustNewName("b.example.test.")})
	} else if m.Questions[0].Type == dnsmessage.TypeA {
		add(&dnsmessage.AResource{A: [4]byte{127, 0, 0, 9}})
	}
	answer, err := m.Pack()
	assert.NoError(t, err)
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
}

func TestSRVSeedGivesItsOwnPorts(t *testing.T) {
	g := &Gossip{self: netip.MustParseAddrPort("127.0.0.1:7946"), cfg: Config{Resolver: &net.Resolver{
		PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go answerDNS(t, server)
			return client, nil
		},
	}}}
	seed, err := ParseSeed(" _peers._tcp.example.test. ", 7946)
	require.NoError(t, err)
	addrs, err := g.resolve(t.Context(), seed)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"127.0.0.9:7001", "127.0.0.9:7002"}, addrs)

	_, err = ParseSeed("_peers._tcp.example.test:7946", 7946)
	assert.ErrorContains(t, err, "gives its own ports")
}
