"""Fitting the OxfordNet ranker: the true boxes against as many random ones."""

import numpy as np
import torch
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.svm import LinearSVC
from torch import Tensor
from torchvision.ops import box_iou

from pml_torch.data.sample import decode
from pml_torch.errors import InputError
from pml_torch.learning.store import Store, Table
from pml_torch.learning.views import View
from pml_torch.modeling.vgg import REVISION, VARIANTS

FOLDS = 5
MOST_OBJECTS = 8  # an image
HIGHEST_OVERLAP = 0.5  # of a random box with a true one


def training_boxes(view: View) -> Tensor:
    """[k, 2, 4]: each true box beside a random one."""
    masks = [view.warp(decode(mask)) for mask in view.sample.truth().objects]
    spans = [span for mask in masks for span in ndimage.find_objects(mask.astype(np.int8))]
    true = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).float().view(-1, 4)
    random, size = np.random.default_rng(int(view.key, 16)), np.array(view.size[::-1])
    # Log-uniform sizes, since proposals are mostly small and the SVM must not tell the classes by size.
    sides = (size * 0.06 ** random.random((200, 1)) * 2 ** random.uniform(-0.7, 0.7, (200, 2))).clip(max=size)
    corner = random.random((200, 2)) * (size - sides)
    drawn = torch.tensor(np.c_[corner, corner + sides]).float()
    drawn = drawn[(box_iou(drawn, true) < HIGHEST_OVERLAP).all(1)]
    count = min(len(true), len(drawn), MOST_OBJECTS)
    return torch.stack([true[:count], drawn[:count]], 1)


def fit_vgg(store: Store, views: list[View]) -> None:
    model, ranker = store.model, store.model.networks.vgg
    assert ranker is not None
    for row, variant in enumerate(VARIANTS):

        def compute(view: View, variant: str = variant) -> Tensor:
            boxes = training_boxes(view).view(-1, 4).to(model.device)
            return ranker.network(view.pixels().to(model.device), boxes, variant).half()

        table = store.fill(Table(store.cache, variant, REVISION), views, compute)
        features = torch.cat([table[view] for view in views]).float().numpy()
        if len(features) < 2 * FOLDS:
            raise InputError(f"the VGG ranker needs at least {FOLDS} training objects")
        is_object, svm = np.arange(len(features)) % 2 == 0, LinearSVC(random_state=0)
        # Margins on its own training boxes are too confident to calibrate on.
        margins = cross_val_predict(svm, features, is_object, cv=KFold(FOLDS), method="decision_function")
        logistic = LogisticRegression().fit(margins[:, None], is_object)
        for target, fitted in ((ranker.svm, svm.fit(features, is_object)), (ranker.calibration, logistic)):
            target[row] = torch.tensor(np.r_[fitted.coef_[0], fitted.intercept_])
        accuracy = np.mean((margins > 0) == is_object)
        store.team.print(f"\n{variant}: {accuracy:.1%} of {len(features)} boxes are right in cross-validation.")
