"""Reads a report as a browser would, as far as the tests need."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parse(html):
    parser = _Parser()
    parser.feed(html)
    return parser.tree.close()


def section(page, name):
    return page.find(f".//*[@id='{name}']")


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def rows(element):
    return [[words(cell) for cell in row] for row in element.iter("tr") if row[0].tag == "td"]


def bars(element):
    """What each drawn node says when it is pointed at."""
    return [bar.get("title") for bar in element.iterfind(".//*[@class='bar']")]


def figures(element):
    return {words(tile[0]): words(tile[1]) for tile in element.iterfind(".//div[dt]")}
