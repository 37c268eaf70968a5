"""Hot spots: places where recent activity is far above that place's own baseline."""
