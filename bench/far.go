package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"
)

const farDelay = time.Millisecond

// far returns an address that reaches another with a delay each way. Gossip's packets pass without one.
func (b *bench) far(target string) string {
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(b.ctx)
	addr := freeAddr()
	streams, packets := must(net.Listen("tcp", addr)), must(net.ListenPacket("udp", addr))
	b.atEnd(func() error {
		stop()
		defer running.Wait()
		defer packets.Close()
		return streams.Close()
	})
	running.Go(func() {
		to, buffer := must(net.ResolveUDPAddr("udp", target)), make([]byte, 1<<16)
		for n, _, err := packets.ReadFrom(buffer); err == nil; n, _, err = packets.ReadFrom(buffer) {
			_, _ = packets.WriteTo(buffer[:n], to)
		}
	})
	running.Go(func() {
		for in, err := streams.Accept(); err == nil; in, err = streams.Accept() {
			out, err := net.Dial("tcp", target)
			if err != nil {
				_ = in.Close()
				continue
			}
			context.AfterFunc(ctx, func() { _, _ = in.Close(), out.Close() })
			delay(&running, in, out)
			delay(&running, out, in)
		}
	})
	return addr
}

type parcel struct {
	data []byte
	due  time.Time
}

func delay(running *sync.WaitGroup, from io.Reader, to io.WriteCloser) {
	parcels := make(chan parcel, 1024)
	running.Go(func() {
		defer close(parcels)
		buffer := make([]byte, 1<<16)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			parcels <- parcel{bytes.Clone(buffer[:n]), time.Now().Add(farDelay)}
		}
	})
	running.Go(func() {
		defer to.Close()
		for p := range parcels {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	})
}
