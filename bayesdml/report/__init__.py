"""Tables, text, HTML and plots."""

import pandas as pd


class Report:
    def __init__(self, trained, answers):
        self.answers = answers

    def to_frame(self):
        return pd.concat([answer.to_frame() for answer in self.answers], ignore_index=True)
