"""The demo's sample project, and the files that its agents write."""

OBJECTIVE = "Turn tally into a word-count tool. It needs a tokenizer, a report and tests."

STARTING_FILES = {
    "README.md": "# tally\n\nCounts words. Nothing works yet.\n",
    "sample.txt": "The quick brown fox jumps over the lazy dog.\nThe dog doesn't mind; the fox is quick.\n",
    ".gitignore": "__pycache__/\n",
}

WORDS = '''\
import re


def words(text):
    """The words of a text, in lower case. An apostrophe inside a word is part of it."""
    return re.findall(r"\\w+(?:'\\w+)*", text.lower())
'''

WORDS_WITH_BUG = WORDS.replace("(?:'\\w+)*", "")
"""The first attempt, which splits a word at its apostrophe."""

_REPORT = '''\
def report(counts):
    """{about}"""
    return "\\n".join(f"{{count:4}} {{word}}" for word, count in {order})
'''

REPORTS = {
    "By count": _REPORT.format(about="The commonest word comes first.", order="counts.most_common()"),
    "Alphabetically": _REPORT.format(
        about="Words come in alphabetical order.", order="sorted(counts.items())"
    ),
}

COMMAND = """\
import sys
from collections import Counter

from report import report
from words import words

print(report(Counter(words(sys.stdin.read()))))
"""

TESTS = """\
import unittest
from collections import Counter

from report import report
from words import words


class TallyTest(unittest.TestCase):
    def test_case_and_punctuation_are_ignored(self):
        self.assertEqual(words("Dog, dog!"), ["dog", "dog"])

    def test_an_apostrophe_stays_in_its_word(self):
        self.assertEqual(words("doesn't"), ["doesn't"])

    def test_each_word_has_a_line(self):
        self.assertEqual(report(Counter("aab")), "   2 a\\n   1 b")
"""

MANUAL = "# tally\n\nCounts the words on standard input.\n\n    python3 tally.py < sample.txt\n"
