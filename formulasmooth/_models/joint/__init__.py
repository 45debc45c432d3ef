"""Models with several linear predictors or further parameters, which glm, glmer and gam share."""

from formulasmooth._models.joint.axes import joined, part_axes
from formulasmooth._models.joint.model import JointModel, pilot
from formulasmooth._models.joint.report import limit_notes, part_blocks
from formulasmooth._models.joint.state import Maximum, incidental_notes, joint_predictor
