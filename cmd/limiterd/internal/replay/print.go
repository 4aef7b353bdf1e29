package replay

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
)

const barWidth = 40

// Print writes the report for a person.
func (r Report) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s from %s, %s to %s\n", english.Plural(r.Requests, "request", ""), english.Plural(r.Clients, "client", ""),
		r.First.Format(time.DateTime), r.Last.Format(time.DateTime+" -0700"))
	fmt.Fprintf(w, "%d allowed, %d denied (%.1f%%); %s denied at least once\n",
		r.Allowed, r.Denied, 100*float64(r.Denied)/float64(r.Requests), english.Plural(r.ClientsDenied, "client", ""))
	if r.Unreadable > 0 {
		fmt.Fprintf(w, "Unreadable lines: %d. The first is %s\n", r.Unreadable, r.FirstUnreadable)
	}
	if r.Doubt != "" {
		fmt.Fprintln(w, "Doubt:", r.Doubt)
	}
	if len(r.MostDenied) > 0 {
		fmt.Fprintln(w, "\ndenied most\tallowed\tdenied")
	}
	for _, c := range r.MostDenied {
		fmt.Fprintf(w, "%s\t%d\t%d\n", c.Client, c.Allowed, c.Denied)
	}
	fmt.Fprintln(w, "\nfrom\tallowed\tdenied\t= allowed, # denied")
	busiest := 1
	for _, s := range r.Timeline {
		busiest = max(busiest, s.Allowed+s.Denied)
	}
	bar := func(mark string, n int) string { return strings.Repeat(mark, (n*barWidth+busiest-1)/busiest) }
	for _, s := range r.Timeline {
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", s.From.Format(time.DateTime), s.Allowed, s.Denied, bar("=", s.Allowed)+bar("#", s.Denied))
	}
	if len(r.DeniedLines) > 0 {
		fmt.Fprintln(w, "\ndenied lines:", strings.Trim(fmt.Sprint(r.DeniedLines), "[]"))
	}
	return w.Flush()
}
