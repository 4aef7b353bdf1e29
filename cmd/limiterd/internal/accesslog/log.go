package accesslog

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ringfence-go/ringfence/internal/wire"
)

const (
	// Groups is how many groups a Log divides its clients into.
	Groups = 256
	// MaxLines bounds a Log, which is held in memory to be sorted.
	MaxLines = 200_000_000
	// Only the start of a line is needed, and only this much is looked at.
	lineBytes = 64 << 10
)

// A Hit is one request. Lines count from 1, through all the files in turn.
type Hit struct {
	Client    string
	UnixMicro int64
	Line      int
}

// A Log gathers hits, packed, in groups that share no client. Each group can then
// be sorted and decided by itself, in a fraction of the memory.
type Log struct {
	// ClientField, if set, is a position in a line of text or a path in one of JSON.
	ClientField             string
	Lines, Hits, Unreadable int
	// FirstUnreadable says where and why.
	FirstUnreadable string
	First, Last     time.Time

	// doubtful counts the lines that have a Rival, of which doubt describes the first.
	doubtful int
	doubt    string

	groups [Groups]wire.Buffer
	sizes  [Groups]int
	files  []file
}

type file struct {
	name        string
	linesBefore int
}

// Read adds a file, which may be gzipped. It calls progress now and then, and
// stops if that fails.
func (l *Log) Read(name string, source io.Reader, progress func() error) error {
	l.files = append(l.files, file{name, l.Lines})
	text, err := decompress(source)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	lines := bufio.NewReaderSize(transform.NewReader(text, unicode.BOMOverride(transform.Nop)), lineBytes)
	for err == nil {
		var line []byte
		if line, err = lines.ReadSlice('\n'); len(line) > 0 {
			l.add(string(line))
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = lines.ReadSlice('\n')
		}
		if l.Lines > MaxLines {
			err = fmt.Errorf("there are more than %d lines", MaxLines)
		} else if err == nil && l.Lines%(1<<14) == 0 {
			err = progress()
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func decompress(source io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(source, lineBytes)
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func (l *Log) add(line string) {
	l.Lines++
	if line = strings.TrimSpace(line); line == "" {
		return
	}
	parsed, err := ParseLine(line, l.ClientField)
	if err != nil {
		if l.Unreadable++; l.Unreadable == 1 {
			if format := otherFormat(line); format != "" {
				err = fmt.Errorf("it is in %s, which replay does not read; log in the Combined format or as JSON", format)
			}
			l.FirstUnreadable = fmt.Sprintf("%s: %v: %.120q", l.Where(l.Lines), err, line)
		}
		return
	}
	if parsed.Rival != "" {
		if l.doubtful++; l.doubtful == 1 {
			l.doubt = fmt.Sprintf("the first is %s. Give --client-field %s if the server is behind a balancer, and --client-field %s if not",
				l.Where(l.Lines), parsed.Rival, parsed.Field)
		}
	}
	client, at := parsed.Client, parsed.At
	if l.Hits++; l.Hits == 1 || at.Before(l.First) {
		l.First = at
	}
	if at.After(l.Last) {
		l.Last = at
	}
	i := xxhash.Sum64String(client) % Groups
	l.sizes[i]++
	l.groups[i].Text(client)
	l.groups[i].Int(at.UnixMicro())
	l.groups[i].Len(l.Lines)
}

// Doubt says why the clients may be the wrong ones, or is empty. A few forwarded
// addresses are clients' own proxies; on most lines they mean a balancer, and are grave.
func (l *Log) Doubt() (doubt string, grave bool) {
	if l.doubtful == 0 {
		return "", false
	}
	return fmt.Sprintf("%d of %d lines name a second address that may be the client's; %s", l.doubtful, l.Hits, l.doubt), 2*l.doubtful >= l.Hits
}

// Where names a line's file, and its number there.
func (l *Log) Where(line int) string {
	for _, f := range slices.Backward(l.files) {
		if line > f.linesBefore {
			return fmt.Sprintf("line %d of %s", line-f.linesBefore, f.name)
		}
	}
	return ""
}

// TakeGroups returns the hits of groups from to to-1 in time order, ties in the order read, and
// forgets them. Different groups may be taken at once.
func (l *Log) TakeGroups(from, to int) (hits []Hit) {
	for i := from; i < to; i++ {
		hits = slices.Grow(hits, l.sizes[i])
		for r := wire.NewReader(l.groups[i]); r.More(); {
			hits = append(hits, Hit{r.Text(), r.Int(), int(r.Uint())})
		}
		l.groups[i] = nil
	}
	slices.SortFunc(hits, func(a, b Hit) int { return cmp.Or(cmp.Compare(a.UnixMicro, b.UnixMicro), a.Line-b.Line) })
	return hits
}
