"""Sentence embeddings as features: route chat messages by learning from formal support tickets.

Needs the `text` extra, and downloads a 90 MB model. The texts and their labels are model-written.
"""

import numpy as np
import torch
from gda import DomainAdapter
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TICKETS = {
    "billing": ["The invoice total is incorrect.", "Please refund the duplicate payment.",
                "My card was charged an unexpected fee.", "I request a receipt for this month."],
    "delivery": ["The parcel has not yet arrived.", "Please amend the shipping address.",
                 "The courier missed the appointment.", "Kindly send the tracking number."],
    "account": ["I am unable to reset my password.", "My profile has been locked.",
                "The verification code is rejected.", "Please change my username."],
}  # fmt: skip
CHATS = {
    "billing": ["u billed me twice lol", "want my money back", "why so pricey this month??"],
    "delivery": ["wheres my package", "driver never showed up", "box went to the wrong house"],
    "account": ["cant log in ugh", "forgot my pw again", "think someone hacked my login"],
}

tokenizer, network = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)


@torch.no_grad()
def embed_texts(topics: dict[str, list[str]]) -> tuple[torch.Tensor, list[str]]:
    """Return the mean token embedding and the topic of each text."""
    texts, labels = zip(*((t, topic) for topic in topics for t in topics[topic]), strict=True)
    tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
    mask = tokens.attention_mask[..., None]
    return (network(**tokens).last_hidden_state * mask).sum(dim=1) / mask.sum(dim=1), list(labels)


(X, y), (X_target, y_target) = embed_texts(TICKETS), embed_texts(CHATS)
model = DomainAdapter().fit(X, y, X_target=X_target)
accuracy = np.mean(model.transduction_ == y_target)
print(f"Accuracy on {len(y_target)} chat messages: {accuracy:.0%}")
