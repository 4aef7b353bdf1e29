package main

import (
	"fmt"
	"html"
	"strings"
)

// chartSVG draws a group of bars for each table, each group on its own scale.
func chartSVG(tables []table) string {
	const labelWidth, barWidth, rowHeight = 260, 420, 22
	var body strings.Builder
	y := 8
	for _, t := range tables {
		y += rowHeight + 4
		fmt.Fprintf(&body, `<text x="12" y="%d" font-weight="bold">%s (decisions a second)</text>`+"\n", y, html.EscapeString(t.title))
		most := 0.0
		for _, r := range t.rows {
			most = max(most, median(r.perSecond))
		}
		for _, r := range t.rows {
			y += rowHeight
			width, color := barWidth*median(r.perSecond)/most, "#9aa3af"
			if strings.HasPrefix(r.name, "Ringfence") {
				color = "#2470c9"
			}
			fmt.Fprintf(&body, `<text x="12" y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="15" fill="%s"/><text x="%.1f" y="%[1]d">%[8]s</text>`+"\n",
				y, html.EscapeString(r.name), labelWidth, y-12, width, color, labelWidth+width+6, brief(median(r.perSecond)))
		}
		y += 6
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1b2029">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, labelWidth+barWidth+70, y+10, &body)
}
