"""The options of verbs that read a table of labels. They import no numerical library."""

from kinestack.verbs import shared

NO_GROUP = "none"
GROUP = shared.text(
    "group",
    f"COLUMN|{NO_GROUP}",
    f"The table's column of subjects, if it is not called group; {NO_GROUP} for independent rows.",
)
